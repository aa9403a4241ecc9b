"use strict";
document.addEventListener("DOMContentLoaded", () => {
  const all = (selector) => document.querySelectorAll(selector);

  function post(url, form, extra = {}) {
    const body = new FormData(form);
    Object.entries(extra).forEach(([name, value]) => body.set(name, value));
    return fetch(url, { method: "POST", body });
  }

  // Runs once typing pauses, and drops an answer that a later question has overtaken.
  function whenIdle(ask, show) {
    let timer;
    return () => {
      clearTimeout(timer);
      const mine = (timer = setTimeout(async () => {
        const response = await ask();
        const answer = response.ok && (await response.json());
        if (answer && mine === timer) show(answer);
      }, 250));
    };
  }

  all("select[data-adds-to]").forEach((menu) => menu.addEventListener("change", () => {
    const box = document.getElementById(menu.dataset.addsTo);
    box.value = [box.value.trim(), menu.value].filter(Boolean).join(box.tagName === "TEXTAREA" ? "\n" : ", ");
    menu.value = "";
    box.dispatchEvent(new Event("input", { bubbles: true }));
  }));

  all("input[data-suggest]").forEach((input) => {
    const list = Object.assign(document.createElement("datalist"), { id: `${input.id}-names` });
    input.after(list);
    input.setAttribute("list", list.id);
    input.addEventListener("input", whenIdle(
      () => post(input.dataset.suggest, input.form, { start: input.value }),
      (names) => list.replaceChildren(...names.map((name) => new Option(name))),
    ));
  });

  all("[data-read-back]").forEach((marker) => {
    const form = marker.closest("form");
    const readBack = whenIdle(
      () => post(marker.dataset.readBack, form),
      (texts) => Object.entries(texts).forEach(([place, text]) => all(place).forEach((node) => (node.innerText = text))),
    );
    const refresh = () => {
      readBack();
      const shaping = [...all("select[name$=algorithm]")].some((menu) => menu.value === "leaky_bucket");
      all("#rl-shaper-note").forEach((note) => (note.hidden = !shaping));
      all(".field-by_address:not(.errors)").forEach((row) => {
        row.hidden = form.elements.by_address.disabled = !form.elements.key.value.includes(":");
      });
    };
    form.addEventListener("input", refresh);
    refresh();
  });

  // Out of the way until they are used or asked for.
  all("#rl-more-columns").forEach((offer) => {
    const table = document.getElementById("limits-group");
    const show = (wanted) => {
      table.classList.toggle("rl-plain", !wanted);
      offer.hidden = wanted;
    };
    show([...all("#limits-group :is(.field-unit, .field-overage) input")].some((input) => input.value));
    offer.querySelector("button").addEventListener("click", () => show(true));
  });

  const later = document.querySelector("[data-later]");
  if (later) fetch(later.href).then((response) => response.text()).then((text) => {
    const panels = new DOMParser().parseFromString(text, "text/html").querySelector(".rl-panels");
    if (panels) document.querySelector(".rl-panels").replaceWith(panels);
  });

  all("[data-preview]").forEach((button) => button.addEventListener("click", async () => {
    const result = document.getElementById("rl-preview");
    button.disabled = true;
    try {
      const response = await post(button.dataset.preview, button.form);
      if (response.ok && !response.redirected) result.innerHTML = await response.text();
      else result.innerText = button.dataset.failed;
    } catch {
      result.innerText = button.dataset.failed;
    } finally {
      button.disabled = false;
    }
  }));
});
