# The cluster: see docs/operations.md.

.PHONY: cluster test-cluster cluster-servers

cluster: $(VENV)/.cluster cluster-servers
	$(VENV)/bin/python -m deploy.cluster

test-cluster: $(VENV)/.cluster cluster-servers
	TEST_CLUSTER=1 $(VENV)/bin/pytest cityflow_assets_tests/lake/test_cluster.py

# PostgreSQL and Redis from Debian or Ubuntu, unless they are installed already.
AS_ROOT = $(if $(filter 0,$(shell id -u)),,sudo)
MISSING_SERVERS = $(strip \
	$(if $(shell command -v initdb)$(wildcard /usr/lib/postgresql/*/bin/initdb),,postgresql) \
	$(if $(shell command -v redis-server),,redis-server))

cluster-servers:
	@if [ -n "$(MISSING_SERVERS)" ]; then \
		command -v apt-get >/dev/null || { echo "Install $(MISSING_SERVERS), and put the programs on PATH."; exit 1; }; \
		$(AS_ROOT) apt-get update -qq && \
		$(AS_ROOT) env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $(MISSING_SERVERS); \
	fi

$(VENV)/.cluster: $(VENV)/.dev
	$(INSTALL) --editable '.[dev,cluster]'
	touch $@
