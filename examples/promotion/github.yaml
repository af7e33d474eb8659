# For the config repository's .github/workflows/plan.yaml. Set the variable CMSET_URL to a release's archive for Linux.
name: Plan
on: pull_request
permissions:
  contents: read
  pull-requests: write
jobs:
  plan:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with: {fetch-depth: 0}
      - name: Install cmset
        env:
          CMSET_URL: ${{ vars.CMSET_URL }}
        run: curl --fail --silent --show-error --location "$CMSET_URL" | sudo tar -xz -C /usr/local/bin cmset
      - name: Plan
        run: cmset plan -f deploy --base "origin/$GITHUB_BASE_REF" --commit HEAD -o markdown >plan.md
      - name: Comment
        # The token of a fork's pull request may not comment.
        if: ${{ !cancelled() && !github.event.pull_request.head.repo.fork }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          [ -s plan.md ] || exit 0
          issues=repos/$GITHUB_REPOSITORY/issues
          earlier=$(gh api "$issues/$NUMBER/comments?per_page=100" --jq 'map(select(.body | startswith("<!-- cmset plan -->")))[0].id // empty')
          if [ -n "$earlier" ]; then set -- --method PATCH "$issues/comments/$earlier"; else set -- "$issues/$NUMBER/comments"; fi
          gh api --silent --field body=@plan.md "$@"
