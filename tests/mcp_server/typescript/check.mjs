// Drives a server with the TypeScript SDK's client, and prints what it saw as JSON.
// usage: node check.mjs v1|v2 SOURCE CALLS COMMAND...
const [generation, source, calls, command, ...args] = process.argv.slice(2);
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

const call = (name, values = {}) => client.callTool({ name, arguments: values });
await call("list_tools"); // waits for the packages to start
// After a listing, the client holds each result to its tool's output schema.
const { tools } = await client.listTools();
const seen = {
  revision: client.getNegotiatedProtocolVersion?.() ?? null,
  names: tools.map((tool) => tool.name),
  point: (await call("kit__point", { x: 3 })).structuredContent,
  points: (await call("kit__points")).structuredContent,
  refusal: await call("kit__point", { x: "three" }),
};
seen.echoes = {};
for (const [name, value] of Object.entries(JSON.parse(calls))) {
  seen.echoes[name] = (await call(name, { value })).structuredContent;
}
// Some clients compile the input schemas too.
const validators = {
  v1: "@modelcontextprotocol/sdk/validation/ajv",
  v2: "@modelcontextprotocol/client/validators/ajv",
};
const { AjvJsonSchemaValidator } = await import(validators[generation]);
const compiler = new AjvJsonSchemaValidator();
seen.refused = tools
  .filter(({ name, inputSchema }) => {
    const accepts = compiler.getValidator(inputSchema);
    return name in seen.echoes && !accepts({ value: JSON.parse(calls)[name] }).valid;
  })
  .map((tool) => tool.name);

const mebibytes = (count) => call("kit__repeat", { text: "x", times: Math.round(count * 2 ** 20) });
seen.large = (await mebibytes(5.1)).structuredContent.result.length;
seen.tooLarge = await mebibytes(10);

const { digest } = (await call("define_package", { package: "extra", source })).structuredContent;
await call("promote_package", { package: "extra", digest });
seen.announced = await announced;
seen.version = (await call("extra__version")).structuredContent;
await client.close();
console.log(JSON.stringify(seen));
