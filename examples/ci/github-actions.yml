# Plans on a pull request, and applies that same plan when it is merged. Copy it to .github/workflows/.
#
# It needs three variables in the repository:
#   STACKSTEP_PACKAGE    what pip installs Stackstep from, such as a Git URL with a commit
#   STACKSTEP_AWS_STACK  the name of your deployment of Stackstep
#   STACKSTEP_ROLE       a role that has the deployment's operator policy, and trusts this repository through OIDC
name: stackstep

on:
  pull_request:
    types: [opened, synchronize, reopened, closed]
    branches: [main]

permissions:
  actions: read
  contents: read
  id-token: write
  pull-requests: write

env:
  STACK: shop
  TEMPLATE: infrastructure/template.yaml
  STACKSTEP_AWS_STACK: ${{ vars.STACKSTEP_AWS_STACK }}
  GH_TOKEN: ${{ github.token }}
  GH_REPO: ${{ github.repository }}
  NUMBER: ${{ github.event.number }}
  COMMIT: ${{ github.event.pull_request.head.sha }}

jobs:
  plan:
    if: github.event.action != 'closed'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: aws-actions/configure-aws-credentials@v4
        with: {role-to-assume: "${{ vars.STACKSTEP_ROLE }}", aws-region: us-east-1}
      - name: Install
        run: pipx install "${{ vars.STACKSTEP_PACKAGE }}"
      - name: Plan
        run: |
          status=0
          stackstep plan "$TEMPLATE" -s "$STACK" --out plan.json --format markdown --detailed-exitcode > plan.md || status=$?
          # A plan with changes, or one that is refused, is worth a comment.
          if [ "$status" != 0 ] && [ -s plan.md ]; then gh pr comment "$NUMBER" --body-file plan.md; fi
          [ "$status" = 0 ] || [ "$status" = 4 ]
      - uses: actions/upload-artifact@v4
        with: {name: "plan-${{ env.COMMIT }}", path: plan.json, overwrite: true}

  apply:
    if: github.event.pull_request.merged
    runs-on: ubuntu-latest
    steps:
      - uses: aws-actions/configure-aws-credentials@v4
        with: {role-to-assume: "${{ vars.STACKSTEP_ROLE }}", aws-region: us-east-1}
      - name: Install
        run: pipx install "${{ vars.STACKSTEP_PACKAGE }}"
      - name: Fetch the plan that was reviewed
        run: |
          run=$(gh run list --workflow stackstep --commit "$COMMIT" --status success --json databaseId --jq '.[0].databaseId')
          gh run download "$run" --name "plan-$COMMIT"
      - name: Apply
        run: stackstep apply plan.json
