# shellcheck shell=bash
# A throwaway MySQL and a throwaway MariaDB. Source it from bash, after install.sh.

# shellcheck source=scripts/lib/certificates.sh
source "$(dirname "${BASH_SOURCE[0]}")/certificates.sh"
# shellcheck source=scripts/lib/ports.sh
source "$(dirname "${BASH_SOURCE[0]}")/ports.sh"

# provide_mysql: finds or installs the server, and exports ONCEWARD_TEST_MYSQLD. MariaDB's also
# answers to the name mysqld, so the PATH is not searched.
provide_mysql() {
    local prefix=${tools_dir:?}/conda/mysql-server
    local program=${ONCEWARD_TEST_MYSQLD:-$prefix/bin/mysqld}
    provide_program openssl openssl || return
    [[ -x $program ]] || install_conda "$prefix" mysql-server=8.4 || return
    export ONCEWARD_TEST_MYSQLD=$program
}

# provide_mariadb: the same, for ONCEWARD_TEST_MARIADBD.
provide_mariadb() {
    provide_program openssl openssl || return
    provide_program mariadb-install-db mariadb-server-core mariadb-client-core || return
    ONCEWARD_TEST_MARIADBD=${ONCEWARD_TEST_MARIADBD:-$(command -v mariadbd)}
    export ONCEWARD_TEST_MARIADBD
}

# start_mysql DIR: exports ONCEWARD_TEST_MYSQL_URL.
start_mysql() {
    _configure_innodb "$1" 'mysqlx = OFF' || return
    if ! "$ONCEWARD_TEST_MYSQLD" --defaults-file="$1/my.cnf" --initialize-insecure; then
        cat "$1/server.log" >&2
        return 1
    fi
    _start_innodb "$1" "$ONCEWARD_TEST_MYSQLD" MYSQL
}

# start_mariadb DIR: the same, for ONCEWARD_TEST_MARIADB_URL.
start_mariadb() {
    _configure_innodb "$1" || return
    mariadb-install-db --defaults-file="$1/my.cnf" --auth-root-authentication-method=normal --force --skip-test-db >/dev/null || return
    _start_innodb "$1" "$ONCEWARD_TEST_MARIADBD" MARIADB
}

stop_mysql() {
    [[ -s $1/pid ]] || return 0
    kill -KILL "$(<"$1/pid")"
}

stop_mariadb() {
    stop_mysql "$1"
}

# _configure_innodb DIR [LINE]: commits are as durable as in production, and TLS is on.
_configure_innodb() {
    innodb_port=$(free_port) && (start_certificates "$1") || return
    echo 'CREATE DATABASE IF NOT EXISTS test;' >"$1/init.sql"
    cat >"$1/my.cnf" <<CONF
[mysqld]
user = $(id -un)
datadir = $1/data
socket = $1/socket
pid-file = $1/pid
log-error = $1/server.log
bind-address = 127.0.0.1
port = $innodb_port
ssl-cert = $1/server.pem
ssl-key = $1/server.key
# Cases run in parallel, each with pools and tables of its own. A file for each would take longer than the cases.
max_connections = 500
innodb_file_per_table = OFF
performance_schema = OFF
${2:-}
CONF
}

# _start_innodb DIR PROGRAM NAME
_start_innodb() {
    ("$2" --defaults-file="$1/my.cnf" --init-file="$1/init.sql" </dev/null >>"$1/server.log" 2>&1 &)
    for _ in {1..1200}; do
        if grep -qs "port: $innodb_port" "$1/server.log"; then
            # To verify, sqlx would read the system's authorities for every connection. One test does that.
            export "ONCEWARD_TEST_$3_URL=mysql://root@127.0.0.1:$innodb_port/test?ssl-mode=required&ssl-ca=$1/ca.pem"
            return
        fi
        sleep 0.1
    done
    cat "$1/server.log" >&2
    return 1
}
