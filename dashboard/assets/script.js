// Every page works without this. It adds the theme's switch, the key for search, and refreshing.
"use strict";

const REFRESH_MS = 3000;
const root = document.documentElement;
root.dataset.theme = localStorage.getItem("onceward-theme") ?? "";

function switchTheme() {
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme || preferred) === "dark" ? "light" : "dark";
  localStorage.setItem("onceward-theme", root.dataset.theme);
}

// A refresh must not take away what someone has ticked, typed, opened, selected or moved to.
function isInUse(main) {
  return main.querySelector(":checked, details[open], :focus-visible, :active") !== null
    || [...main.querySelectorAll("input:not([type])")].some((input) => input.value !== "")
    || !getSelection().isCollapsed;
}

async function refresh(button) {
  const main = document.querySelector("main");
  if (button.ariaPressed === "true" && !document.hidden && !isInUse(main)) {
    try {
      const signal = AbortSignal.timeout(35000);
      const response = await fetch(main.dataset.live || location.href, { redirect: "error", signal });
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      const fresh = page.querySelector("main[data-live]");
      button.classList.toggle("stale", fresh === null);
      if (fresh !== null && !isInUse(main)) main.replaceWith(fresh);
    } catch {
      button.classList.add("stale");
    }
    button.textContent = button.classList.contains("stale") ? "Out of date" : "Live";
  }
  setTimeout(refresh, REFRESH_MS, button);
}

addEventListener("DOMContentLoaded", () => {
  const [theme, live] = ["theme", "live"].map((id) => document.getElementById(id));
  if (theme !== null) {
    theme.hidden = false;
    theme.addEventListener("click", switchTheme);
  }
  if (live !== null) {
    live.hidden = false;
    live.addEventListener("click", () => { live.ariaPressed = String(live.ariaPressed !== "true"); });
    setTimeout(refresh, REFRESH_MS, live);
  }
});

addEventListener("keydown", (event) => {
  const search = document.getElementById("q");
  if (event.key === "/" && search !== null && !event.target.matches("textarea, input:not([type=checkbox])")) {
    event.preventDefault();
    search.focus();
    search.select();
  }
});
