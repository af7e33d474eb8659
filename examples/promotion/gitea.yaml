# For the config repository's .gitea/workflows/plan.yaml. Set the variable CMSET_URL to a release's archive for Linux.
name: Plan
on: pull_request
jobs:
  plan:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0}
      - name: Install cmset
        env:
          CMSET_URL: ${{ vars.CMSET_URL }}
        run: curl --fail --silent --show-error --location "$CMSET_URL" | tar -xz -C /usr/local/bin cmset
      - name: Plan
        run: cmset plan -f deploy --base "origin/$GITHUB_BASE_REF" --commit HEAD -o markdown >plan.md
      - name: Comment
        if: ${{ !cancelled() }}
        env:
          TOKEN: ${{ secrets.GITEA_TOKEN }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          [ -s plan.md ] || exit 0
          issues=$GITHUB_SERVER_URL/api/v1/repos/$GITHUB_REPOSITORY/issues
          api() { curl --fail --silent --show-error --header "Authorization: token $TOKEN" "$@"; }
          earlier=$(api "$issues/$NUMBER/comments" | jq 'map(select(.body | startswith("<!-- cmset plan -->")))[0].id // empty')
          if [ -n "$earlier" ]; then set -- --request PATCH "$issues/comments/$earlier"; else set -- "$issues/$NUMBER/comments"; fi
          jq --raw-input --slurp '{body: .}' plan.md | api --header 'Content-Type: application/json' --data-binary @- "$@" >/dev/null
