// The unmodified Codex SDK, with crash recovery: it runs agentsup-codex in place of codex.
import { Codex } from "@openai/codex-sdk";

const codex = new Codex({ codexPathOverride: "agentsup-codex" });
const thread = codex.startThread({ sandboxMode: "workspace-write", skipGitRepoCheck: true });
const turn = await thread.run(process.argv[2]);
console.log(turn.finalResponse);
