# shellcheck shell=bash
# Sets the variables through which tests find their servers and programs. Source it from bash, after
# install.sh and steps.sh, in the root of the checkout.

source scripts/lib/brokers.sh
source scripts/lib/certificates.sh
source scripts/lib/mysql.sh
source scripts/lib/pgbouncer.sh
source scripts/lib/postgres.sh
source scripts/lib/scriptdom.sh

# supply_all: starts or finds everything but SQL Server, Citus and Tansu. Call open_scratch first.
supply_all() {
    provide_program ss iproute2
    supply ONCEWARD_TEST_POSTGRES_BIN 'the cases that crash Postgres' find_postgres
    supply ONCEWARD_TEST_POSTGRES_URL 'the Postgres cases' find_postgres postgres
    supply ONCEWARD_TEST_PGBOUNCER_URL 'the PgBouncer cases' find_pgbouncer pgbouncer
    supply ONCEWARD_TEST_MYSQLD 'the cases that crash MySQL' provide_mysql
    supply ONCEWARD_TEST_MARIADBD 'the cases that crash MariaDB' provide_mariadb
    supply ONCEWARD_TEST_MYSQL_URL 'the MySQL cases' provide_mysql mysql
    supply ONCEWARD_TEST_MARIADB_URL 'the MariaDB cases' provide_mariadb mariadb
    supply ONCEWARD_TEST_CERTIFICATES "the transports' TLS cases" find_openssl certificates
    if in_ci && [[ -z ${ONCEWARD_TEST_AMQP_URL:-} ]]; then require ONCEWARD_TEST_AMQPS_URL; fi
    supply ONCEWARD_TEST_AMQP_URL 'the RabbitMQ cases' provide_rabbitmq rabbitmq
    supply ONCEWARD_TEST_NATS_BIN 'the cases that start their own NATS servers' provide_nats
    supply ONCEWARD_TEST_NATS_URL 'the NATS cases' find_nats nats
    supply ONCEWARD_TEST_REDIS_BIN "the replay cache's cases" find_redis
    supply ONCEWARD_TEST_CHROMEDRIVER 'the browser cases' find_chromedriver
    supply ONCEWARD_TEST_SCRIPTDOM 'the T-SQL syntax check, which needs ScriptDom' find_scriptdom
    supply ONCEWARD_TEST_PWSH 'the T-SQL syntax check, which needs PowerShell' find_scriptdom
    if [[ -z ${ONCEWARD_TEST_TANSU_BIN:-} ]]; then
        CI='' left_out 'the Tansu cases: set ONCEWARD_TEST_TANSU_BIN'
    fi
    if [[ -z ${ONCEWARD_TEST_CITUS_URL:-} ]]; then
        CI='' left_out 'the Citus cases: set ONCEWARD_TEST_CITUS_URL'
    fi
    if [[ -z ${ONCEWARD_TEST_MSSQL_URL:-} ]]; then
        CI='' left_out 'the SQL Server cases: use --containers, or set ONCEWARD_TEST_MSSQL_URL'
    fi
}

# supply VARIABLE CASES FINDER [SERVER]: unless the variable is set, runs the finder and starts the
# server. In CI the cases then fail without the variable, where otherwise they would be ignored.
supply() {
    if in_ci; then require "$1"; fi
    [[ -z ${!1:-} ]] || return 0
    if ! "$3"; then
        left_out "$2"
    elif (($# > 3)); then
        step "start $4" serve "$4"
    fi
}

require() {
    export ONCEWARD_TEST_REQUIRE=${ONCEWARD_TEST_REQUIRE:+$ONCEWARD_TEST_REQUIRE,}$1
}

find_postgres() {
    local bin
    bin=$(postgres_bin || { provide_debian postgresql && postgres_bin; }) || return
    export ONCEWARD_TEST_POSTGRES_BIN=$bin
}

find_pgbouncer() {
    [[ -n ${ONCEWARD_TEST_POSTGRES_URL:-} ]] && pgbouncer_can_front && provide_pgbouncer
}

find_openssl() {
    provide_program openssl openssl
}

find_nats() {
    [[ -n ${ONCEWARD_TEST_NATS_BIN:-} ]]
}

find_redis() {
    provide_program redis-server redis-server || return
    ONCEWARD_TEST_REDIS_BIN=$(command -v redis-server)
    export ONCEWARD_TEST_REDIS_BIN
}

find_chromedriver() {
    provide_program chromedriver chromium chromium-driver || return
    ONCEWARD_TEST_CHROMEDRIVER=$(command -v chromedriver)
    export ONCEWARD_TEST_CHROMEDRIVER
}

find_scriptdom() {
    if ! compgen -G "${tools_dir:?}/*.ScriptDom.dll" >/dev/null; then
        may_install && provide_program unzip unzip || return
        python3 -m pip --version >/dev/null 2>&1 || provide_debian python3-pip || return
    fi
    provide_scriptdom "$tools_dir"
}
