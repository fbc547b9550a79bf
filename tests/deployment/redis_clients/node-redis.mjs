// See test_redis_clients.py.

import { createClient } from "redis";

const cache = await createClient({ url: process.argv[2] }).connect();
const steps = [
  await cache.get("product:1"),
  await cache.mGet(["product:2", "product:404"]),
  await cache.multi().get("product:2").exists("product:404").exec(),
  await cache.del("product:1"),
  await cache.set("product:1", "x").catch((error) => error.message),
  await cache.sendCommand(["CACHEGATE.FLUSH", "product"]),
];
console.log(JSON.stringify(steps));
await cache.close();
