# Each night, an agent fixes the failing tests, and its work becomes a draft pull request if they then pass unchanged.
# It expects a copy of agentsup in tools/agentsup. Its shell steps are tested; GitHub itself is untested.
# In the repository's settings, allow GitHub Actions to create pull requests.
name: nightly
on:
  schedule: [{ cron: "0 3 * * *" }]
  workflow_dispatch:
permissions: {}
jobs:
  # The agent and its code run here, so this job has no token that can write.
  agent:
    runs-on: ubuntu-latest
    timeout-minutes: 150
    permissions: { contents: read }
    outputs:
      branch: ${{ steps.bundle.outputs.branch }}
    steps:
      - uses: actions/checkout@v4
        with: { persist-credentials: false }
      - uses: actions/setup-python@v5
        with: { python-version: "3.12" }
      - name: Install
        run: |
          pipx install ./tools/agentsup
          npm install -g @openai/codex @anthropic-ai/claude-code
          pip install -e . pytest
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0  # For Codex's own sandbox.
      - name: Fix the tests
        run: |
          mkdir "$RUNNER_TEMP/work"
          agentsup run codex "Fix the failing tests" --access edit --fallback claude --worktree --base HEAD \
            --allow pytest --verify "pytest tests" --max-tokens 2M --deadline 2h \
            --summary "$RUNNER_TEMP/work/body.md" --json > "$RUNNER_TEMP/result.json"
        env:
          CODEX_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
      - name: Bundle the branch
        id: bundle
        run: |
          branch=$(jq -r '.changes.branch // ""' "$RUNNER_TEMP/result.json")
          if [ -n "$branch" ]; then git bundle create "$RUNNER_TEMP/work/bundle" "HEAD..$branch"; fi
          echo "branch=$branch" >> "$GITHUB_OUTPUT"
      - name: Keep the record of a failure
        if: failure()
        run: agentsup export last "$RUNNER_TEMP/work/report"
      - name: Show the summary
        if: always()
        run: cat "$RUNNER_TEMP/work/body.md" >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: work
          path: ${{ runner.temp }}/work

  # This job can write, and runs nothing of the agent's.
  pull-request:
    needs: agent
    if: needs.agent.outputs.branch != ''
    runs-on: ubuntu-latest
    permissions: { contents: write, pull-requests: write }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          name: work
          path: ${{ runner.temp }}/work
      - name: Open a draft
        run: |
          git fetch "$RUNNER_TEMP/work/bundle" "refs/heads/$BRANCH"
          git push origin "FETCH_HEAD:refs/heads/agentsup/nightly-$GITHUB_RUN_ID"
          gh pr create --draft --head "agentsup/nightly-$GITHUB_RUN_ID" --base "$GITHUB_REF_NAME" \
            --title "Fix the failing tests" --body-file "$RUNNER_TEMP/work/body.md"
        env:
          BRANCH: ${{ needs.agent.outputs.branch }}
          GH_TOKEN: ${{ github.token }}
