// The token, and requests with a deadline.

const DEADLINE_SECONDS = 10;
const TOKEN = "supervisor.token";

export class TokenRefused extends Error {}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;
export const keepToken = (token) => sessionStorage.setItem(TOKEN, token.trim());
export const forgetToken = () => sessionStorage.removeItem(TOKEN);

/** Resolves to the reply's JSON, or rejects with an error whose message is for the reader. */
export async function get(path, signal) {
  const token = sessionStorage.getItem(TOKEN);
  // No header can hold any other, and fetch would fail as if the runtime were gone.
  if (!/^[!-~]+$/.test(token)) throw new TokenRefused();
  const deadline = new AbortController();
  const timer = setTimeout(() => deadline.abort(), DEADLINE_SECONDS * 1000);
  let response, text;
  try {
    response = await fetch(path, {
      headers: { Authorization: `Bearer ${token}` },
      signal: AbortSignal.any([signal, deadline.signal]),
      cache: "no-store",
      redirect: "error",
    });
    text = await response.text();
  } catch {
    throw new Error(
      deadline.signal.aborted
        ? `The runtime did not answer within ${DEADLINE_SECONDS} s.`
        : "The runtime cannot be reached.",
    );
  } finally {
    clearTimeout(timer);
  }
  if (response.status === 401) throw new TokenRefused();
  const reply = parsed(text);
  if (response.ok && reply) return reply;
  throw new Error(reply?.error?.message ?? `The server gave no data (HTTP ${response.status}).`);
}

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null; // a proxy's own page, perhaps
  }
}
