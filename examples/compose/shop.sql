CREATE TABLE product (
    id BIGINT PRIMARY KEY,
    name VARCHAR(100) NOT NULL,
    price DECIMAL(10, 2) NOT NULL
);

-- The last id is 2^53 + 1, the first integer that a double cannot hold.
INSERT INTO product (id, name, price) VALUES
    (1, 'Kettle', 39.90),
    (2, 'Teapot', 24.50),
    (9007199254740993, 'Samovar', 310.00);
