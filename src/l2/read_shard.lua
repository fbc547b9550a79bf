-- KEYS: entries. A cluster's nodes fail over one by one, so each says who it is.
return {primary_id(), redis.call('MGET', unpack(KEYS))}
