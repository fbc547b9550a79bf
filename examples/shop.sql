-- The SQLite database of docs/recipes.md.
CREATE TABLE category (id INTEGER PRIMARY KEY, name TEXT);
CREATE TABLE product (id INTEGER PRIMARY KEY, category INTEGER REFERENCES category, name TEXT, price INTEGER);
CREATE TABLE review (id INTEGER PRIMARY KEY, product INTEGER REFERENCES product, stars INTEGER);
CREATE TABLE customer (id INTEGER PRIMARY KEY, email TEXT COLLATE NOCASE UNIQUE, name TEXT);

INSERT INTO category VALUES (1, 'Kitchen'), (2, 'Garden');
INSERT INTO product VALUES (1, 1, 'Kettle', 30), (2, 1, 'Teapot', 20), (3, 1, 'Mug', 5), (4, 2, 'Spade', 25);
INSERT INTO review VALUES (1, 1, 5), (2, 1, 3);
INSERT INTO customer VALUES (1, 'owner@example.com', 'Owner');
