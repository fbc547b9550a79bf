// As reader.py, with ioredis and grpc-js.

import assert from "node:assert";
import { promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";
import { Redis } from "ioredis";

/** @typedef {(key: string) => Promise<unknown>} Read */

const CALLS = 5000;
const [protocol, port, ...namespaces] = process.argv.slice(2);

/** @returns {Read} */
function byResp() {
  const cache = new Redis(Number(port), "127.0.0.1");
  if (namespaces.length === 1) return (key) => cache.get(`${namespaces[0]}:${key}`);
  return async (key) => (await cache.mget(namespaces.map((namespace) => `${namespace}:${key}`))).every(Boolean);
}

/** @returns {Read} */
function byGrpc() {
  const proto = loadSync(`${import.meta.dirname}/../../proto/cachegate/v1/cache.proto`);
  const service = /** @type {grpc.ServiceDefinition} */ (proto["cachegate.v1.CacheService"]);
  const CacheService = grpc.makeClientConstructor(service, "CacheService");
  const cache = new CacheService(`127.0.0.1:${port}`, grpc.credentials.createInsecure(), { "grpc.enable_http_proxy": 0 });
  const [get, multiGet] = [cache.Get, cache.MultiGet].map((method) => promisify(method).bind(cache));
  if (namespaces.length === 1) return async (key) => (await get({ namespace: namespaces[0], key })).json;
  return async (key) => {
    /** @type {{results: {answer: {json: string}}[]}} */
    const { results } = await multiGet({ gets: namespaces.map((namespace) => ({ namespace, key })) });
    return results.every((result) => result.answer.json);
  };
}

/** @param {Read} read */
async function cpuMicros(read) {
  const started = process.cpuUsage();
  for (let key = 1; key <= CALLS; key++) assert(await read(String(key).padStart(12, "0")));
  const { user, system } = process.cpuUsage(started);
  return (user + system) / CALLS;
}

const read = protocol === "resp" ? byResp() : byGrpc();
await cpuMicros(read); // To warm up.
console.log(await cpuMicros(read));
process.exit();
