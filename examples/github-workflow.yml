# A nightly job that survives crashes and limits, and is green only if the tests pass unchanged.
# It expects a copy of agentsup in tools/agentsup.
name: nightly
on:
  schedule: [{ cron: "0 3 * * *" }]
jobs:
  agent:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: pipx install ./tools/agentsup && npm install -g @openai/codex @anthropic-ai/claude-code
      - uses: actions/setup-python@v5
        with: { python-version: "3.12" }
      - run: pip install -e . pytest
      # The check runs the agent's code outside its sandbox, with these keys in the environment.
      - run: >-
          agentsup run codex "Fix the failing tests" --access edit --fallback claude --deadline 2h
          --allow pytest --verify pytest --protect tests --json > result.json
        env:
          CODEX_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
      - if: failure()
        run: agentsup export last report
      - if: failure()
        uses: actions/upload-artifact@v4
        with: { name: agentsup-report, path: report }
