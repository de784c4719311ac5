// The admin API. The token lives in this tab alone and travels only as a header. With no cookie,
// another site's request carries no authority.

const TOKEN = "llmguard-token";

export const isSignedIn = () => Boolean(sessionStorage.getItem(TOKEN));
export const keepToken = (token) => sessionStorage.setItem(TOKEN, token.trim());
export const forgetToken = () => sessionStorage.removeItem(TOKEN);

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export async function call(method, path, { query = {}, body, signal } = {}) {
  const headers = { Authorization: `Bearer ${asBytes(sessionStorage.getItem(TOKEN))}` };
  const response = await fetch(`api/${path}?${new URLSearchParams(query)}`, {
    method,
    headers,
    signal,
    body: body && JSON.stringify(body),
  });
  const answer = await response.json();
  if (!response.ok) throw new Refusal(response.status, answer.error.message);
  return answer;
}

// The id goes in the query, where a browser leaves even ".." alone.
export const callSession = (method, id, part, options) =>
  call(method, `sessions/-${part}`, { ...options, query: { id } });

export const explain = (error) =>
  error instanceof Refusal ? error.message : "The proxy is not answering.";

// A header holds bytes, and fetch refuses any character that is not one.
const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));
