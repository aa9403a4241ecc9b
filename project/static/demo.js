"use strict";
document.querySelectorAll("button[data-url]").forEach((button) => button.addEventListener("click", async () => {
  const answers = button.nextElementSibling;
  const started = performance.now();
  answers.replaceChildren();
  button.disabled = true;
  await Promise.allSettled(Array.from({ length: 12 }, async () => {
    const response = await fetch(button.dataset.url, { cache: "no-store" }).catch(() => null);
    if (!response) {
      answers.append(Object.assign(document.createElement("li"), { className: "refused", textContent: "no answer" }));
      return;
    }
    const seconds = ((performance.now() - started) / 1000).toFixed(1);
    const detail = response.ok ? `after ${seconds} s` : `retry in ${response.headers.get("Retry-After") ?? "∞"} s`;
    const className = response.ok ? "passed" : "refused";
    answers.append(Object.assign(document.createElement("li"), { className, textContent: `${response.status} ${detail}` }));
  }));
  button.disabled = false;
}));
