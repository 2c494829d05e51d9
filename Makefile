CARGO ?= cargo
PREFIX ?= /usr/local
K8S_VERSIONS ?= 1.24.3 1.29.4 1.34.3

TARGET := $(or $(CARGO_TARGET_DIR),target)
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
HOST_ARCH := $(subst x86_64,amd64,$(subst aarch64,arm64,$(shell uname -m)))
# For dist, deb and image: amd64 or arm64.
ARCH := $(HOST_ARCH)
SOURCES := Cargo.toml Cargo.lock $(shell find src packaging/kops -type f) $(wildcard packaging/*.service)
RELEASE := $(TARGET)/release/channels
# Each is followed by an architecture.
STATIC := $(TARGET)/dist/channels-$(VERSION)-linux-
DEB := $(TARGET)/dist/addon-channels_$(VERSION)_
DEB_ROOT := $(TARGET)/deb

# Lets the harness fetch the servers and tools that are missing.
export FETCH_SERVERS ?= 1
# Tests spend much of their time waiting. Each thread gets control planes of its own, which take up to 1 GiB.
export RUST_TEST_THREADS ?= $(shell n=$$(nproc); echo $$((n < 4 ? 2 * n + 1 : 8)))

.PHONY: build help demo check deny advisories test crashes test-swift test-node test-arm64 test-matrix api bench soak install dist deb image
.DELETE_ON_ERROR:

build: $(RELEASE) ## The release binary

help: ## This list
	@sed -n 's/^\([a-z0-9-]*\):.* ## /\1\t/p' Makefile | expand -t 14

# The demo reads from disk, so it is built without the stores. Cargo shows its progress, and so does each download.
demo: ## Gets an upgrade stuck on a throwaway API server, and repairs it
	@echo "[1/2] Building. The first time, this takes a few minutes."
	@CARGO_INCREMENTAL=0 $(CARGO) build --locked --no-default-features --features cli --bin channels --example demo
	@echo "[2/2] Starting a throwaway control plane."
	@$(TARGET)/debug/examples/demo

# What needs no server. It leaves out the model check with two faults, which takes minutes.
check: ## The formatter, clippy and the unit tests; needs no server
	$(CARGO) fmt --check
	$(CARGO) clippy --locked --all-targets -- -D warnings
	$(CARGO) test --locked --lib -- --skip slowly

deny: ## Checks the dependencies' licences, bans and sources, and that each is used
	.ci/tool cargo-deny --locked check licenses bans sources
	.ci/tool cargo-machete

# It needs the network, and fails through no change of ours, so CI does not run it.
advisories: ## Checks the dependencies against RustSec's advisories
	.ci/tool cargo-deny --locked check advisories

test: ## The unit and integration tests; ARGS picks some
	$(CARGO) test --locked $(ARGS)

crashes: ## Kills the binary before and after every write
	CRASH_TRIALS=all $(CARGO) test --locked --test suite crashes:: -- --nocapture

# Needs Debian's python3-keystone, python3-keystonemiddleware and python3-swift.
test-swift: ## Reads channels from a real Swift and Keystone
	$(CARGO) test --locked --test swift $(ARGS)

# Needs root, mmdebstrap, umoci and ssh. ARGS picks steps by a part of their names.
test-node: $(STATIC)amd64 $(DEB)amd64.deb $(STATIC)amd64.oci.tar ## Runs the package, the output of setup and the image on a virtual machine
	DIST=$(abspath $(TARGET)/dist) $(CARGO) test --locked --test node -- $(ARGS)

# Needs qemu-user, and what `make dist ARCH=arm64` needs.
test-arm64: $(STATIC)arm64 ## Runs a part of the suite with the arm64 binary, under qemu-user
	printf '#!/bin/sh\nexec qemu-aarch64 %s "$$@"\n' $(abspath $<) > $(TARGET)/channels-in-qemu
	chmod +x $(TARGET)/channels-in-qemu
	TESTED_BINARY=$(abspath $(TARGET)/channels-in-qemu) $(CARGO) test --locked --test suite -- $(or $(ARGS),compat:: s3:: repair::leftovers)

test-matrix: ## Runs the integration tests on each version in K8S_VERSIONS
	$(CARGO) build --locked --example installer
	set -e; for version in $(K8S_VERSIONS); do \
		echo "Kubernetes $$version"; K8S_VERSION=$$version $(CARGO) test --locked --test suite $(ARGS); \
	done

api: ## Checks the library's public API against that of the last release
	@CARGO="$(CARGO)" .ci/api

bench: ## Times a release build; ARGS=--help lists the workloads
	$(CARGO) bench --locked --bench apply -- $(ARGS)

# ARGS are the number of passes and the most MiB that a service may take.
soak: $(RELEASE) ## Runs three services under faults for some minutes
	$(CARGO) run --locked --example soak -- $(RELEASE) $(ARGS)

# Depends on files, so that `make && sudo make install` does not run cargo as root.
$(RELEASE): $(SOURCES)
	$(CARGO) build --locked --release --bin channels
	@touch $@

install: $(RELEASE) ## Installs the binary, units, man pages and completions below PREFIX
	packaging/install.sh "$(RELEASE)" "$(PREFIX)" "$(DESTDIR)"

dist: $(STATIC)$(ARCH) ## The static binary for ARCH
deb: $(DEB)$(ARCH).deb ## The Debian package for ARCH
image: $(STATIC)$(ARCH).oci.tar ## The container image for ARCH

# Another architecture needs its Rust target and Debian's cross compiler; see docs/install.md. The flags apply to the final
# link alone, so the dependencies of a release build are reused.
$(STATIC)amd64 $(STATIC)arm64: $(STATIC)%: $(SOURCES) packaging/static-nss.c
	$(eval CPU := $(subst amd64,x86_64,$(subst arm64,aarch64,$*)))
	$(eval CROSS := $(if $(filter-out $(HOST_ARCH),$*),$(CPU)-unknown-linux-gnu))
	$(CARGO) rustc --locked --release --bin channels \
		$(if $(CROSS),--target $(CROSS) --config 'target.$(CROSS).linker="$(CPU)-linux-gnu-gcc"') \
		-- -C target-feature=+crt-static -C link-arg="$(CURDIR)/packaging/static-nss.c" -C link-arg=-l:libc.a
	mkdir -p $(@D)
	mv $(TARGET)/$(CROSS)/release/channels $@
	touch $@
	cd $(@D) && sha256sum $(@F) > $(@F).sha256

$(DEB)%.deb: $(STATIC)% $(STATIC)$(HOST_ARCH) $(wildcard packaging/*.service packaging/*.sh packaging/deb/*)
	rm -rf $(DEB_ROOT)
	GENERATOR=$(STATIC)$(HOST_ARCH) packaging/install.sh $< /usr $(DEB_ROOT)
	gzip -9n $(DEB_ROOT)/usr/share/man/man1/*
	install -D -m 644 LICENSE $(DEB_ROOT)/usr/share/doc/addon-channels/copyright
	install -D -m 755 -t $(DEB_ROOT)/DEBIAN packaging/deb/postinst packaging/deb/prerm packaging/deb/postrm
	sed -e 's/@VERSION@/$(VERSION)/' -e 's/@ARCH@/$*/' -e "s/@SIZE@/$$(du -sk $(DEB_ROOT)/usr | cut -f1)/" \
		packaging/deb/control > $(DEB_ROOT)/DEBIAN/control
	dpkg-deb --root-owner-group -Zxz --build $(DEB_ROOT) $@

$(STATIC)%.oci.tar: $(STATIC)% packaging/image.sh
	packaging/image.sh $< $* $(VERSION) $@
