-- A binary collation that does not pad has another name on each server, so names are keyed as bytes.
CREATE TABLE IF NOT EXISTS orders (
    tenant   VARBINARY(256) NOT NULL,
    id       VARBINARY(36) NOT NULL,
    sku      VARBINARY(512) NOT NULL,
    quantity INT NOT NULL,
    status   VARBINARY(16) NOT NULL,
    PRIMARY KEY (tenant, id)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS accounts (
    tenant  VARBINARY(256) NOT NULL,
    account VARBINARY(256) NOT NULL,
    balance BIGINT NOT NULL,
    PRIMARY KEY (tenant, account)
) ENGINE = InnoDB;
