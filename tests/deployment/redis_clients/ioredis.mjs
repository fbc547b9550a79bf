// See test_redis_clients.py.

import { Redis } from "ioredis";

const cache = new Redis(process.argv[2]);
cache.on("error", (error) => console.error(error.message));
const steps = [
  await cache.get("product:1"),
  await cache.mget("product:2", "product:404"),
  (await cache.multi().get("product:2").exists("product:404").exec())?.map(([, reply]) => reply),
  await cache.del("product:1"),
  await cache.set("product:1", "x").catch((error) => error.message),
  await cache.call("CACHEGATE.FLUSH", "product"),
];
console.log(JSON.stringify(steps));
await cache.quit();
