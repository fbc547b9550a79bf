// Reads products through cachegate and invalidates the first: node client.js KEY...

import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";
import { isInteger, parse } from "lossless-json";

const DEADLINE_MS = 5000;
const RETRY_PAUSES_MS = [500, 1000, 2000, 4000, 8000];

const proto = loadSync(`${import.meta.dirname}/../../proto/cachegate/v1/cache.proto`, { defaults: true });
const service = /** @type {grpc.ServiceDefinition} */ (proto["cachegate.v1.CacheService"]);
const CacheService = grpc.makeClientConstructor(service, "CacheService");
const target = `dns:///${process.env.CACHEGATE_ADDR ?? "127.0.0.1:50051"}`;
const cache = new CacheService(target, grpc.credentials.createInsecure(), {
  "grpc.service_config": readFileSync(`${import.meta.dirname}/../service-config.json`, "utf8"), // Round-robin and retries.
});

/** @param {"Get" | "BatchGet" | "Invalidate"} method @param {object} request */
function call(method, request) {
  const metadata = new grpc.Metadata();
  metadata.set("authorization", `Bearer ${process.env.CACHEGATE_TOKEN ?? ""}`);
  return promisify(cache[method]).call(cache, request, metadata, { deadline: Date.now() + DEADLINE_MS });
}

/** @param {{found: boolean, json: string}} answer */
function describe(answer) {
  if (!answer.found) return "absent";
  // JSON.parse would round integers above 2^53.
  const exactly = (/** @type {string} */ digits) => (isInteger(digits) ? BigInt(digits) : Number(digits));
  const row = /** @type {{id: bigint, name: string}} */ (parse(answer.json, null, exactly));
  return `${row.id} ${row.name}`;
}

/** Call it after the commit. If it fails in the end, readers may get the old row until its `ttl`. @param {string} key */
async function invalidate(key) {
  for (const pause of [...RETRY_PAUSES_MS, null]) {
    try {
      return await call("Invalidate", { namespace: "product", keys: [key] });
    } catch (error) {
      const { code, details } = /** @type {grpc.ServiceError} */ (error);
      if (pause === null || (code !== grpc.status.UNAVAILABLE && code !== grpc.status.DEADLINE_EXCEEDED)) throw error;
      console.error(`retrying: ${details}`);
      await sleep(pause);
    }
  }
}

const keys = process.argv.length > 2 ? process.argv.slice(2) : ["1"];
console.log("get:", describe(await call("Get", { namespace: "product", key: keys[0] })));

const batch = await call("BatchGet", { namespace: "product", keys });
for (const answer of batch.results) console.log("batch:", describe(answer));

await invalidate(keys[0]);
console.log("invalidated:", keys[0]);
cache.close();
