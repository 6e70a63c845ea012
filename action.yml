name: Validate a reconciler fleet
description: Annotates what is wrong in a fleet's files, and shows the plan in the job summary and a comment.

inputs:
  online:
    description: Check the models against the Hugging Face Hub, true or false.
    default: "true"
  hub-token:
    description: A read token of the Hub, for private and gated models.
    default: ""
  base:
    description: The ref to compare with. Left out, the base of the pull request or merge group. A push has none.
    default: ""
  github-token:
    description: For the comment on the pull request, which needs the permission to write those. Empty turns it off.
    default: ${{ github.token }}
  source:
    description: Where pip installs reconciler from. Left out, this action's own checkout.
    default: ""

runs:
  using: composite
  steps:
    - uses: actions/setup-python@a309ff8b426b58ec0e2a45f0f869d46889d02405 # v6.2.0
      id: python
      with:
        python-version: "3.11"
        update-environment: false
    - name: Install reconciler
      shell: bash
      env:
        SOURCE: ${{ inputs.source || github.action_path }}
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        if [[ -z $SOURCE ]]; then
          echo "::error::Set SOURCE in this workflow to an address from which pip can install reconciler."
          exit 2
        fi
        options=(--quiet --no-compile --disable-pip-version-check)
        if [[ -f $SOURCE/constraints.txt ]]; then options+=(--constraint "$SOURCE/constraints.txt"); fi
        # -I keeps Python from importing the pull request's files.
        "$PYTHON" -I -m venv "$RUNNER_TEMP/reconciler"
        "$RUNNER_TEMP/reconciler/bin/pip" install "${options[@]}" -- "$SOURCE"
    - name: Validate and plan
      shell: bash
      env:
        ONLINE: ${{ inputs.online }}
        BASE: ${{ inputs.base || github.event.merge_group.base_sha }}
        AUTHOR: ${{ github.event.pull_request.user.login || github.actor }}
        HF_TOKEN: ${{ inputs.hub-token || env.HF_TOKEN }}
      run: |
        reconciler=$RUNNER_TEMP/reconciler/bin/reconciler
        base=${BASE:-${GITHUB_BASE_REF:+origin/$GITHUB_BASE_REF}}
        options=(--format=github "--author=$AUTHOR" ${base:+"--base=$base"})
        case $ONLINE in
          true) options+=(--online) ;;
          false) export HF_HUB_OFFLINE=1 ;;
          *) echo "::error::online must be true or false."; exit 2 ;;
        esac
        if [[ -n $base && $(git rev-parse --is-shallow-repository) == true ]]; then
          echo "::error::The clone lacks the history to compare with. Give actions/checkout fetch-depth: 0."
          exit 2
        fi
        verdict=0
        "$reconciler" validate "${options[@]}" || verdict=$?
        if [[ -n $base ]]; then
          plan=$RUNNER_TEMP/reconciler/plan.md
          "$reconciler" plan "--base=$base" --format=markdown > "$plan" || verdict=$((verdict ? verdict : $?))
          if [[ ! -s $plan ]]; then echo "No plan could be made. The job's log says why." > "$plan"; fi
          # GitHub drops the whole of a summary that is over 1 MiB.
          if (($(cat "$plan" "$GITHUB_STEP_SUMMARY" | wc -c) > 1000000)); then
            echo "The plan is too long to show here. Run reconciler plan --base in a clone." > "$plan"
          fi
          { echo; cat "$plan"; } >> "$GITHUB_STEP_SUMMARY"
        fi
        cp "$GITHUB_STEP_SUMMARY" "$RUNNER_TEMP/reconciler/summary.md"
        exit "$verdict"
    - name: Comment on the pull request
      if: ${{ !cancelled() && github.event.pull_request.number && inputs.github-token }}
      shell: bash
      env:
        NUMBER: ${{ github.event.pull_request.number }}
        GITHUB_TOKEN: ${{ inputs.github-token }}
      run: |
        "$RUNNER_TEMP/reconciler/bin/reconciler" comment "$RUNNER_TEMP/reconciler/summary.md" "--pull-request=$NUMBER" ||
          echo "No comment was written."
