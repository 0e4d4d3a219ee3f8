# PostgreSQL's official image with pg_waitaccum preloaded.
#   docker build --build-arg MAJOR=18 --build-arg VARIANT=alpine --tag postgres-waitaccum .
ARG MAJOR=17
ARG VARIANT=trixie

FROM rust:1.96-${VARIANT} AS rust

FROM postgres:${MAJOR}-${VARIANT} AS build
COPY --from=rust /usr/local/cargo /usr/local/cargo
COPY --from=rust /usr/local/rustup /usr/local/rustup
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup PATH=/usr/local/cargo/bin:$PATH
RUN if command -v apk; then \
        apk add --no-cache bash build-base clang-dev coreutils findutils icu-dev krb5-dev linux-headers openssl-dev; \
    else \
        apt-get update && apt-get install --yes --no-install-recommends ca-certificates make; \
    fi
COPY . /source
# With musl, Rust links statically unless told otherwise, and then makes no shared library.
RUN RUSTFLAGS=-Ctarget-feature=-crt-static make -C /source all install DESTDIR=/staged

FROM postgres:${MAJOR}-${VARIANT}
COPY --from=build /staged/usr /usr
CMD ["postgres", "-c", "shared_preload_libraries=pg_waitaccum"]
