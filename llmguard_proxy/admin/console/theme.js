// Light or dark: the system's choice, unless the user has asked for the other one.

const THEME = "llmguard-theme";

export function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
}

export function switchTheme() {
  const opposite = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
  if (localStorage.getItem(THEME) === opposite) localStorage.removeItem(THEME);
  else localStorage.setItem(THEME, opposite);
  applyTheme();
}
