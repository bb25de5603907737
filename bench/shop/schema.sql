-- Run as one transaction at every start. Copies that start together take turns.
SELECT pg_advisory_xact_lock(hashtext('shop schema'));

CREATE SCHEMA IF NOT EXISTS shop;

CREATE TABLE IF NOT EXISTS shop.products (
    id       bigint PRIMARY KEY,
    name     text   NOT NULL,
    category text   NOT NULL,
    cents    bigint NOT NULL
);

CREATE TABLE IF NOT EXISTS shop.sales (
    product bigint PRIMARY KEY REFERENCES shop.products,
    stock   bigint NOT NULL,
    fence   bigint NOT NULL DEFAULT 0 -- the highest fencing token seen
);

CREATE TABLE IF NOT EXISTS shop.orders (
    id      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    product bigint NOT NULL REFERENCES shop.products
);

CREATE TABLE IF NOT EXISTS shop.reports (
    due    timestamptz NOT NULL,
    orders bigint      NOT NULL
);

INSERT INTO shop.products
SELECT n, 'Product ' || n, (ARRAY['books', 'games', 'music', 'tools'])[1 + n % 4], 1000 + n
FROM generate_series(1, 1000) n
ON CONFLICT DO NOTHING;

INSERT INTO shop.sales VALUES (1, 20) ON CONFLICT DO NOTHING;
