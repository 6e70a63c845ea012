// Talks to the gateway. Each source is polled by itself and keeps its last answer, so one that is down blanks no other.

const POLL_MS = 2000;
const PATIENCE_MS = 20_000;

export class Source {
  /** `failure` is a Failure while it cannot be read, and `readAt` the time of `data`. */
  data = null;
  failure = null;
  readAt = null;
  #tag = null;

  constructor(path) {
    this.url = `/dashboard/data/${path}`;
  }

  async follow(changed) {
    for (;;) {
      if (await this.#read()) changed();
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
      if (document.hidden) await new Promise((seen) => addEventListener("visibilitychange", seen, { once: true }));
    }
  }

  async #read() {
    const before = [this.#tag, this.failure?.message];
    try {
      const headers = this.#tag ? { "If-None-Match": this.#tag } : {};
      const { body, tag } = await ask(this.url, { headers, signal: AbortSignal.timeout(PATIENCE_MS) });
      if (body) [this.data, this.#tag] = [body, tag];
      [this.failure, this.readAt] = [null, new Date().toISOString()];
    } catch (failure) {
      this.failure = failure;
    }
    return before[0] !== this.#tag || before[1] !== this.failure?.message;
  }
}

export async function post(url, fields = {}, signal = null) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(fields) };
  return (await ask(url, { ...options, signal })).body;
}

/** `code` is the gateway's own, or "unreachable", or "slow". */
class Failure extends Error {
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

async function ask(url, options) {
  let response, body;
  try {
    response = await fetch(url, options);
    body = [204, 304].includes(response.status) ? null : await response.json();
  } catch (error) {
    if (error.name === "TimeoutError") throw new Failure("slow", `No answer came within ${PATIENCE_MS / 1000} s.`);
    throw new Failure("unreachable", "The gateway does not answer.");
  }
  if (response.status < 400) return { body, tag: response.headers.get("ETag") };
  throw new Failure(body?.error?.code, body?.error?.message ?? `The gateway answered ${response.status}.`);
}
