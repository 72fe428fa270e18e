// The unmodified Codex SDK, with crash recovery: it runs the shim beside this file in place of codex.
import { fileURLToPath } from "node:url";
import { Codex } from "@openai/codex-sdk";

const codex = new Codex({ codexPathOverride: fileURLToPath(new URL("codex-shim", import.meta.url)) });
const thread = codex.startThread({ sandboxMode: "workspace-write", skipGitRepoCheck: true });
const turn = await thread.run(process.argv[2]);
console.log(turn.finalResponse);
