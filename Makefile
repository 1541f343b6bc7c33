export PATH := $(CURDIR)/.tools/bin:$(PATH)
# We load no Kustomize plugins. Support for them needs the C linker, which takes several times as long.
export GOFLAGS += -tags=kustomize_disable_go_plugin_support

# TESTFLAGS go to go test, as in: make test TESTFLAGS='-v -run Shim'
TESTFLAGS ?=
# BENCHFLAGS go to bin/bench, as in: make bench BENCHFLAGS='-rows scale,image -rounds 5'
BENCHFLAGS ?=

# LABFLAGS go to the lab with real nodes, as in: make demo-talos LABFLAGS='--talos-image openstack-amd64.raw'
LABFLAGS ?=

.PHONY: build tools talos bench bench-quick test test-all test-sweep test-openstack test-talos test-talos-day2 lint generate dist demo demo-talos demo-picture clean

build:
	go build -o bin/ ./cmd/... ./hack/lab/cmd/lab

tools:
	@hack/tools.sh lab krew

talos:
	@hack/real-talos/build.sh

test: tools
	@hack/tools.sh release
	@hack/build-releases.sh
	go mod download
	hack/loopback-only.sh go test -timeout 20m $(TESTFLAGS) ./...

# One package at a time, as the heavy tests each fill a small machine.
test-all: tools
	@hack/tools.sh release
	@hack/build-releases.sh
	go mod download
	OPENSTACK_TALOS_TEST_ALL=1 hack/loopback-only.sh go test -p 1 -timeout 90m $(TESTFLAGS) ./...

test-sweep: tools
	go mod download
	OPENSTACK_TALOS_TEST_ALL=1 hack/loopback-only.sh go test -count 1 -timeout 60m -v $(TESTFLAGS) ./test/reliability

test-openstack: tools
	hack/test-openstack.sh $(TESTFLAGS)

test-talos: talos
	go mod download
	OPENSTACK_TALOS_TEST_TALOS=1 unshare --map-root-user --net go test -p 1 -count 1 -timeout 90m -v -run RealTalos $(TESTFLAGS) ./hack/lab/cmd/lab ./test/talos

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
	hack/loopback-only.sh bin/bench -rows model,scale,crowd,image,startup -speed-up 10 -image-gib 1 $(BENCHFLAGS)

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
