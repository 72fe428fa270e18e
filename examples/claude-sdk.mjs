// Anthropic's unmodified TypeScript SDK, with crash recovery: it runs agentsup-claude in place of claude.
import { query } from "@anthropic-ai/claude-agent-sdk";

const options = {
  pathToClaudeCodeExecutable: "agentsup-claude",
  permissionMode: "default",
  canUseTool: async (name, input) =>
    name === "Bash" ? { behavior: "allow", updatedInput: input } : { behavior: "deny", message: "Use the shell." },
};
for await (const message of query({ prompt: process.argv[2], options })) {
  if (message.type === "result") console.log(message.result);
}
