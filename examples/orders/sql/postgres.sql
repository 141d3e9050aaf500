-- IF NOT EXISTS alone fails when processes race.
SET LOCAL client_min_messages = warning;
SELECT pg_advisory_xact_lock(hashtext('orders: create tables'));

CREATE TABLE IF NOT EXISTS orders (
    tenant   text COLLATE "C" NOT NULL,
    id       text COLLATE "C" NOT NULL,
    sku      text NOT NULL,
    quantity integer NOT NULL,
    status   text NOT NULL,
    PRIMARY KEY (tenant, id)
);

CREATE TABLE IF NOT EXISTS accounts (
    tenant  text COLLATE "C" NOT NULL,
    account text COLLATE "C" NOT NULL,
    balance bigint NOT NULL,
    PRIMARY KEY (tenant, account)
);
