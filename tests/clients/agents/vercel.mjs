// The Vercel AI SDK's agent, streaming over Responses.
import { createRequire } from "node:module";

// Unlike `import`, this looks in NODE_PATH, where the packages are.
const require = createRequire(import.meta.url);
const { openai } = require("@ai-sdk/openai");
const { ToolLoopAgent, stepCountIs, tool } = require("ai");
const { z } = require("zod");

const echo = tool({
  description: "Say the words.",
  inputSchema: z.object({ words: z.string() }),
  execute: async ({ words }) => words,
});
const agent = new ToolLoopAgent({
  model: openai("gpt-4.1"),
  tools: { echo },
  stopWhen: stepCountIs(100),
});

const messages = [];
for (const prompt of process.argv.slice(2)) {
  messages.push({ role: "user", content: prompt });
  const result = await agent.stream({ messages });
  console.log(await result.text);
  messages.push(...(await result.responseMessages));
}
