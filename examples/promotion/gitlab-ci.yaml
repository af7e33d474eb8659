# For the config repository's .gitlab-ci.yml. Set the variable CMSET_URL to a release's archive for Linux, and the masked
# variable PLAN_TOKEN to a project access token with the scope api: the job's own token may not comment.
plan:
  image: ubuntu:24.04
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: "0"
  before_script:
    - apt-get update && apt-get install --yes --no-install-recommends ca-certificates curl git jq
    - curl --fail --silent --show-error --location "$CMSET_URL" | tar -xz -C /usr/local/bin cmset
    - git config --global --add safe.directory "$CI_PROJECT_DIR"
  script:
    - git fetch origin "$CI_MERGE_REQUEST_TARGET_BRANCH_NAME"
    - cmset plan -f deploy --base "origin/$CI_MERGE_REQUEST_TARGET_BRANCH_NAME" --commit HEAD --no-cluster -o markdown >plan.md
  after_script:
    - |
      [ -s plan.md ] || exit 0
      notes=$CI_API_V4_URL/projects/$CI_PROJECT_ID/merge_requests/$CI_MERGE_REQUEST_IID/notes
      api() { curl --fail --silent --show-error --header "PRIVATE-TOKEN: $PLAN_TOKEN" "$@"; }
      earlier=$(api "$notes?per_page=100" | jq 'map(select(.body | startswith("<!-- cmset plan -->")))[0].id // empty')
      if [ -n "$earlier" ]; then set -- --request PUT "$notes/$earlier"; else set -- "$notes"; fi
      api --data-urlencode body@plan.md "$@" >/dev/null
