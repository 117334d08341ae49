// Drives a server with the TypeScript SDK's client, and prints what it saw as JSON.
// usage: node check.mjs v1|v2 SOURCE COMMAND...
const [generation, source, command, ...args] = process.argv.slice(2);
const modules = {
  v1: ["@modelcontextprotocol/sdk/client/index.js", "@modelcontextprotocol/sdk/client/stdio.js"],
  v2: ["@modelcontextprotocol/client", "@modelcontextprotocol/client/stdio"],
}[generation];
const [{ Client }, { StdioClientTransport }] = await Promise.all(modules.map((m) => import(m)));

setTimeout(() => process.exit(2), 55_000).unref();

let announce;
const announced = new Promise((resolve) => (announce = resolve));
const onChanged = (error, tools) => {
  if (tools?.some((tool) => tool.name === "extra__version")) announce(true);
};
const client = new Client(
  { name: "check", version: "1" },
  {
    listChanged: { tools: { onChanged, debounceMs: 0 } },
    versionNegotiation: { mode: { pin: "2026-07-28" }, probe: { timeoutMs: 50_000 } },
  },
);
await client.connect(new StdioClientTransport({ command, args, env: process.env }));

// After a listing, the client holds each result to its tool's output schema.
const { tools } = await client.listTools();
const call = (name, values = {}) => client.callTool({ name, arguments: values });
const seen = {
  revision: client.getNegotiatedProtocolVersion?.() ?? null,
  names: tools.map((tool) => tool.name),
  point: (await call("kit__point", { x: 3 })).structuredContent,
  points: (await call("kit__points")).structuredContent,
  refusal: await call("kit__point", { x: "three" }),
};
const { digest } = (await call("define_package", { package: "extra", source })).structuredContent;
await call("promote_package", { package: "extra", digest });
seen.announced = await announced;
seen.version = (await call("extra__version")).structuredContent;
await client.close();
console.log(JSON.stringify(seen));
