# PG_CONFIG chooses the server, as with PGXS. Each target gets what it is missing.
PG_CONFIG ?= pg_config
export PG_CONFIG DESTDIR

.PHONY: all install uninstall installcheck deb demo test test-all test-suites test-install test-compilers test-distributions test-aarch64 lint bench clean

all:
	@scripts/build.sh

# Under sudo there is often no Rust, and nothing should be built as root.
install:
	@scripts/build.sh if-stale
	@scripts/install.sh

uninstall:
	@scripts/install.sh remove

# On the running server that the PG variables name, which must have preloaded the library.
installcheck:
	@"$$(dirname "$$($(PG_CONFIG) --pgxs)")/../test/regress/pg_regress" --bindir="$$($(PG_CONFIG) --bindir)" \
		--inputdir=tests/regress --dbname=$(or $(CONTRIB_TESTDB),contrib_regression) installed

deb: all
	@scripts/deb.sh

demo:
	@scripts/build.sh if-stale
	@scripts/demo.sh

test:
	@scripts/test.sh

test-all:
	@scripts/test.sh --include-ignored
	@scripts/test-majors.sh all
	@scripts/test-suites.sh

test-suites:
	@scripts/test-suites.sh

test-install:
	@scripts/test-install.sh

test-compilers:
	@scripts/test-compilers.sh

test-distributions:
	@scripts/test-distributions.sh

test-aarch64:
	@scripts/test-aarch64.sh $(if $(FULL),full)

lint:
	@scripts/lint.sh

bench: all
	@scripts/bench.sh $(BENCH)

clean:
	cargo clean
