# shellcheck shell=bash
# The checks that need no server. Source it from bash, after install.sh, steps.sh and release.sh,
# in the root of the checkout.

# lint: runs each check as a step.
lint() {
    step rustfmt check_format
    if provide_program shellcheck shellcheck; then
        step shellcheck check_scripts
    else
        left_out shellcheck
    fi
    if provide_conda actionlint actionlint; then
        step actionlint actionlint .github/workflows/*.yml
    else
        left_out actionlint
    fi
    if provide_conda cargo-deny cargo-deny; then
        step 'licences and bans' cargo-deny --locked check --hide-inclusion-graph licenses bans sources
    else
        left_out 'licences and bans'
    fi
    if provide_program spin spin && provide_program gcc gcc libc6-dev; then
        step 'model of SQL Server locks' scripts/check-model
    else
        left_out 'model of SQL Server locks'
    fi
    step 'no circle of imports' check_imports
    step 'no driver, framework or broker without its feature' check_optional_crates
    step clippy cargo clippy --locked --workspace --all-features --all-targets -- -D warnings
    guard_release
    step rustdoc check_docs
    if provide_program jq jq; then
        step 'the libraries without features' check_without_features
    else
        left_out 'the libraries without features'
    fi
    step benchmarks check_benchmarks
}

check_format() {
    cargo fmt --all --check && cargo fmt --manifest-path bench/Cargo.toml --check
}

check_scripts() {
    find .ci scripts -type f ! -name '*.*' -print0 -o -name '*.sh' -print0 |
        xargs --null shellcheck --external-sources
}

check_imports() {
    find . -name target -prune -o -name '*.rs' -printf '%P\0' |
        xargs --null "${CARGO:-cargo}" run --quiet --locked --package onceward-imports --
}

check_docs() {
    # The examples bring in the dev-dependencies, so what clippy has checked serves here too.
    RUSTDOCFLAGS="${RUSTDOCFLAGS:-} -D warnings" \
        cargo doc --locked --workspace --all-features --no-deps --lib --examples
}

# All published libraries in one build. scripts/check-features tries each alone, with each feature.
check_without_features() {
    local packages
    mapfile -t packages < <(cargo metadata --format-version 1 --no-deps | jq --raw-output '
        .packages[] | select(.publish != [] and any(.targets[]; .kind == ["lib"])) | "--package=" + .name')
    ((${#packages[@]} > 0)) && cargo check --locked --no-default-features "${packages[@]}"
}

check_optional_crates() {
    local status=0
    expect_crates onceward-transports 'async-nats lapin rdkafka reqwest' \
        = rustls= kafka=rdkafka nats=async-nats rabbitmq=lapin webhook=reqwest || status=1
    expect_crates onceward-postgres-drivers 'diesel sea-orm sqlx tokio-postgres' \
        = 'diesel=diesel tokio-postgres' 'sea-orm=sea-orm sqlx' sqlx=sqlx tokio-postgres=tokio-postgres || status=1
    expect_crates onceward-postgres 'diesel sea-orm sqlx tokio-postgres' =sqlx || status=1
    expect_crates onceward-http 'actix-web diesel sea-orm sqlx-core tiberius tokio-postgres tonic' \
        = actix-web=actix-web sqlx=sqlx-core tonic=tonic || status=1
    return "$status"
}

# expect_crates PACKAGE CRATES FEATURE=EXPECTED...: each feature must compile just those of CRATES.
expect_crates() {
    local pair feature tree found status=0
    for pair in "${@:3}"; do
        feature=${pair%%=*}
        tree=$(cargo tree --locked --package "$1" --edges normal,build --prefix none --features "$feature") || return
        found=$(cut -d ' ' -f 1 <<<"$tree" | sort -u | grep -Fx "${2// /$'\n'}" | xargs)
        echo "$1, ${feature:-no features}: ${found:-none}"
        if [[ $found != "${pair#*=}" ]]; then
            echo "expected: ${pair#*=}" >&2
            status=1
        fi
    done
    return "$status"
}

# The benchmarks are a workspace of their own. In our target folder they reuse what is the same.
check_benchmarks() {
    local options=(--locked --manifest-path bench/Cargo.toml --target-dir "${CARGO_TARGET_DIR:-target}")
    cargo clippy "${options[@]}" --all-targets -- -D warnings || return
    if grep --recursive --quiet --include '*.rs' --exclude-dir target '#\[.*test\]' bench; then
        cargo test "${options[@]}"
    fi
}
