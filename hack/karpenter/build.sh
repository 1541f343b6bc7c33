#!/usr/bin/env bash
# Builds Karpenter's regression suite from the module that the controller links, and the program that runs it.
set -euo pipefail

cd "$(dirname "$0")/../.."
# What only the suite needs goes into a copy of go.mod, at the versions that Karpenter names.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp go.mod go.sum "$scratch"
go test -c -vet off -mod mod -modfile "$scratch/go.mod" -o bin/karpenter-suite sigs.k8s.io/karpenter/test/suites/regression
go build -o bin/ ./hack/karpenter
