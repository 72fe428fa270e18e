# A nightly job that survives crashes and limits. It expects a copy of agentsup in tools/agentsup.
name: nightly
on:
  schedule: [{ cron: "0 3 * * *" }]
jobs:
  agent:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: pipx install ./tools/agentsup && npm install -g @openai/codex @anthropic-ai/claude-code
      - run: agentsup run codex "Fix the failing tests" --access edit --fallback claude --deadline 2h --json > result.json
        env:
          CODEX_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
      - if: failure()
        run: agentsup export last report
      - if: failure()
        uses: actions/upload-artifact@v4
        with: { name: agentsup-report, path: report }
