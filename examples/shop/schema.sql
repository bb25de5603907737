-- The shop runs this file as one transaction at every start. The advisory lock makes instances that
-- start together take turns.
SELECT pg_advisory_xact_lock(hashtext('shop schema'));

CREATE SCHEMA IF NOT EXISTS shop;

CREATE TABLE IF NOT EXISTS shop.products (
    id       bigint PRIMARY KEY,
    name     text   NOT NULL,
    category text   NOT NULL,
    cents    bigint NOT NULL
);

-- This column is added separately, so that an existing table gains it too. ADD COLUMN IF NOT EXISTS
-- would block the running instances at every start, because it always locks the table.
DO $$ BEGIN
    IF NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = 'shop.products'::regclass AND attname = 'released') THEN
        ALTER TABLE shop.products ADD COLUMN released date NOT NULL DEFAULT '2024-03-01';
    END IF;
END $$;

CREATE TABLE IF NOT EXISTS shop.sales (
    product bigint PRIMARY KEY REFERENCES shop.products,
    stock   bigint NOT NULL,
    fence   bigint NOT NULL DEFAULT 0 -- This is the highest fencing token seen.
);

CREATE TABLE IF NOT EXISTS shop.orders (
    id      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    product bigint NOT NULL REFERENCES shop.products
);

CREATE TABLE IF NOT EXISTS shop.reports (
    due    timestamptz NOT NULL,
    orders bigint      NOT NULL
);

INSERT INTO shop.products (id, name, category, cents)
SELECT n, 'Product ' || n, (ARRAY['books', 'games', 'music', 'tools'])[1 + n % 4], 1000 + n
FROM generate_series(1, 1000) n
ON CONFLICT DO NOTHING;

INSERT INTO shop.sales VALUES (1, 20) ON CONFLICT DO NOTHING;
