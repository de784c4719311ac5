// Joins the console's parts: signs in, keeps the page in step with the proxy, and hands out events.

import * as actions from "./actions.js";
import { explain, forgetToken, isSignedIn, keepToken } from "./api.js";
import { byId, html, show } from "./dom.js";
import { onKey } from "./keys.js";
import { listPage } from "./list.js";
import { empty } from "./parts.js";
import { here, linkTo, rewrite } from "./place.js";
import { sessionPage } from "./session.js";
import { applyTheme, switchTheme } from "./theme.js";

const REFRESH_MS = 1500;
// A slow query is asked less often: the proxy that answers it is also serving agents.
const REST_PER_WORK = 10;
const TYPING_MS = 150;
const TOAST_MS = 10_000;

const view = {
  session: null, // the one on screen, which the buttons act on
  list: "#", // the way back to the list, with its filters
  loading: new AbortController(),
  refreshTimer: 0,
  toastTimer: 0,
};

function refreshIn(milliseconds) {
  view.loading.abort();
  clearTimeout(view.refreshTimer);
  view.refreshTimer = setTimeout(refresh, milliseconds);
}

async function refresh() {
  if (!isSignedIn()) return askForToken("");
  const { signal } = (view.loading = new AbortController());
  const place = here();
  const began = performance.now();
  if (!place.session) view.list = linkTo(place);
  try {
    present(await (place.session ? sessionPage : listPage)(place, signal, view.list));
  } catch (error) {
    if (signal.aborted) return;
    if (error.status === 401) return askForToken("The proxy did not accept that token.");
    if (error.status < 500) present(missingPage(error));
    else reportTrouble(`${explain(error)} Trying again; what you see may be out of date.`);
  }
  const rest = Math.min((performance.now() - began) * REST_PER_WORK, 30_000);
  if (!document.hidden) refreshIn(Math.max(REFRESH_MS, rest));
}

function present({ title, content, session = null }) {
  const moved = session?.id !== view.session?.id;
  view.session = session;
  document.title = `${title} · llmguard`;
  setSignedIn(true);
  reportTrouble("");
  if (moved) byId("page").replaceChildren();
  show(byId("page"), content);
  if (moved) arrive();
}

function arrive() {
  document.querySelector("dialog[open]")?.close();
  document.querySelector("#page h1")?.focus();
  scrollTo(0, 0);
}

function missingPage(error) {
  const way = html("p", {}, html("a", { href: "#" }, "Show all sessions"));
  return { title: "Not found", content: [html("section.card", {}, empty(error.message, way))] };
}

function reportTrouble(text) {
  Object.assign(byId("trouble"), { textContent: text, hidden: !text });
  byId("live").hidden = Boolean(text) || !isSignedIn();
}

function setSignedIn(signedIn) {
  byId("sign-in").hidden = signedIn;
  byId("sign-out").hidden = !signedIn;
}

function askForToken(fault) {
  forgetToken();
  setSignedIn(false);
  reportTrouble("");
  document.title = "Sign in · llmguard";
  byId("page").replaceChildren();
  byId("sign-in-fault").textContent = fault;
  byId("sign-in").token.focus();
}

function signIn(event) {
  event.preventDefault();
  keepToken(event.target.token.value);
  event.target.reset();
  refreshIn(0);
}

// A link may bring the token, which must not stay in the address bar.
function follow() {
  const { token, ...place } = here();
  if (token) {
    keepToken(token);
    rewrite(place);
  }
  refreshIn(0);
}

function search({ target }) {
  if (target.id !== "search") return;
  rewrite({ ...here(), search: target.value, cursor: null });
  refreshIn(TYPING_MS);
}

function press({ target }) {
  const button = target.closest("[data-action]");
  const name = button?.dataset.action;
  if (name === "theme") switchTheme();
  else if (name === "cancel") button.closest("dialog").close();
  else if (name === "signOut") signOut();
  else if (name) act(actions[name], button);
}

function signOut() {
  forgetToken();
  refreshIn(0);
}

async function act(action, button) {
  try {
    const answer = await action(view.session, button);
    if (answer) toast(answer.message);
  } catch (error) {
    toast(`That did not work. ${explain(error)}`);
  }
  refreshIn(0);
}

function toast(text) {
  byId("toast").textContent = text;
  clearTimeout(view.toastTimer);
  view.toastTimer = setTimeout(() => byId("toast").replaceChildren(), TOAST_MS);
}

addEventListener("hashchange", follow);
addEventListener("click", press);
addEventListener("input", search);
addEventListener("keydown", onKey);
document.addEventListener("visibilitychange", () => isSignedIn() && refreshIn(0));
byId("sign-in").addEventListener("submit", signIn);
applyTheme();
follow();
