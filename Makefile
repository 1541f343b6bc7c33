export PATH := $(CURDIR)/.tools/bin:$(PATH)
# We load no Kustomize plugins. Support for them needs the C linker, which takes several times as long.
export GOFLAGS += -tags=kustomize_disable_go_plugin_support

# TESTFLAGS go to go test, as in: make test TESTFLAGS='-v -run Shim'
TESTFLAGS ?=
# SHARE and HEAVY go to hack/test.sh, as in: make test-heavy SHARE=2/6
export SHARE HEAVY
# BENCHFLAGS go to bin/bench, as in: make bench BENCHFLAGS='-rows scale,image -rounds 5'
BENCHFLAGS ?=
# SUITEFLAGS go to bin/karpenter, as in: make test-karpenter SUITEFLAGS='-shards 8 -run Drift'
SUITEFLAGS ?=

# LABFLAGS go to the lab with real nodes, as in: make demo-talos LABFLAGS='--talos-image openstack-amd64.raw'
LABFLAGS ?=

# IMAGE and PLATFORMS are the controller's, as in: make image IMAGE=registry.example.org/openstack-talos-controller:v1 PLATFORMS=linux/amd64
IMAGE ?=
PLATFORMS ?= linux/amd64,linux/arm64

.PHONY: build image tools talos talos-controller bench bench-quick test test-e2e test-heavy test-all test-sweep test-openstack test-karpenter test-talos test-talos-day2 lint generate dist demo demo-talos demo-picture clean

build:
	go build -o bin/ ./cmd/... ./hack/lab/cmd/lab

image:
	@go run ./hack/image -push '$(IMAGE)' -platforms '$(PLATFORMS)'

tools:
	@hack/tools.sh lab krew

talos:
	@hack/real-talos/build.sh

# The registry of the lab's real nodes serves this folder.
talos-controller:
	@rm -rf .tools/talos/controller
	@go run ./hack/image -layout .tools/talos/controller -platforms linux/amd64

test:
	hack/test.sh unit $(TESTFLAGS)

test-e2e:
	hack/test.sh e2e $(TESTFLAGS)

test-heavy:
	hack/test.sh heavy $(TESTFLAGS)

test-all:
	@hack/timed.sh test test-e2e test-heavy 'test-openstack HEAVY=1' test-talos

test-sweep:
	hack/test.sh sweep $(TESTFLAGS)

test-openstack:
	hack/test.sh openstack $(TESTFLAGS)

test-karpenter: build
	@hack/tools.sh lab
	hack/karpenter/build.sh
	bin/karpenter $(SUITEFLAGS)

test-talos: talos
	hack/test.sh talos $(TESTFLAGS)

test-talos-day2: build talos
	bin/lab run --nodes talos $(LABFLAGS) -- hack/real-talos/day2.sh

bench: build
	@hack/tools.sh lab bench
	@hack/openstack-lab/openstack-lab.sh status >/dev/null 2>&1 || hack/openstack-lab/openstack-lab.sh install
	go build -o bin/ ./hack/bench
	bin/bench $(BENCHFLAGS)

bench-quick: build
	@hack/tools.sh lab
	go build -o bin/ ./hack/bench
	hack/loopback-only.sh bin/bench -rows model,scale,crowd,image,startup,autoscale,fleet -speed-up 10 -shrink 10 -image-gib 1 $(BENCHFLAGS)

lint:
	@hack/tools.sh lint release
	hack/lint.sh

generate:
	go generate ./...

dist:
	@hack/tools.sh release
	hack/dist.sh

demo: build
	@hack/tools.sh lab
	hack/loopback-only.sh bin/lab run -- hack/demo.sh

demo-talos: build talos
	bin/lab run --nodes talos $(LABFLAGS) -- hack/demo.sh talos

demo-picture: build
	@hack/tools.sh lab
	hack/demo-picture.sh

clean:
	rm -rf bin dist
