origin: shop
query: SELECT id, name, price FROM product WHERE id = :key
key: {type: int, visible: true}
ttl: 5m
