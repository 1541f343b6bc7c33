# CI/CD variables: OS_AUTH_URL, and RELEASE_URL, such as
#   https://github.com/openstack-talos/openstack-talos/releases/download/v0.1.0
# Masked: READER_ID and READER_SECRET, an application credential that only reads.
# Optionally, of the type File: KUBECONFIG and TALOSCONFIG, with a reader's context for each cluster.
# Masked, protected, and scoped to the environments staging and prod: MEMBER_ID, MEMBER_SECRET and SOPS_AGE_KEY.
# The drift check needs a pipeline schedule.
stages: [plan, staging, prod]

default:
  image: buildpack-deps:bookworm-curl
  before_script:
    - curl -fsSL "$RELEASE_URL/openstack-talos_linux_amd64.tar.gz" | tar -xz kubectl-openstack_talos

variables:
  OS_AUTH_TYPE: v3applicationcredential

.reader:
  stage: plan
  parallel:
    matrix:
      - CLUSTER: [staging, prod]
  variables:
    OS_APPLICATION_CREDENTIAL_ID: $READER_ID
    OS_APPLICATION_CREDENTIAL_SECRET: $READER_SECRET

plan:
  extends: .reader
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    - mkdir -p plans
    - ./kubectl-openstack_talos plan -f "clusters/$CLUSTER/cluster.yaml" --out "plans/$CLUSTER.json" -o markdown > "plans/$CLUSTER.md"
    - cat "plans/$CLUSTER.md"
  artifacts:
    paths: [plans/]

drift:
  extends: .reader
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - ./kubectl-openstack_talos plan -f "clusters/$CLUSTER/cluster.yaml" --exit-code --allow-unchecked
    - ./kubectl-openstack_talos status -f "clusters/$CLUSTER/cluster.yaml"

.apply:
  environment: $CLUSTER
  resource_group: $CLUSTER
  timeout: 6h
  rules:
    # With `when: manual`, a plan waits for approval.
    - if: $CI_PIPELINE_SOURCE == "push" && $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  variables:
    OS_APPLICATION_CREDENTIAL_ID: $MEMBER_ID
    OS_APPLICATION_CREDENTIAL_SECRET: $MEMBER_SECRET
  script:
    # --allow-unchecked admits changes that the reader could not see, unless they disrupt the cluster.
    - ./kubectl-openstack_talos up -f "clusters/$CLUSTER/cluster.yaml" --plan "plans/$CLUSTER.json" --allow-unchecked --no-merge

apply staging:
  extends: .apply
  stage: staging
  variables: {CLUSTER: staging}

apply prod:
  extends: .apply
  stage: prod
  variables: {CLUSTER: prod}
