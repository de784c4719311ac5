// Shortcuts. Everything that they reach is also a link or a control that Tab reaches.

import { byId } from "./dom.js";

const SHORTCUTS = {
  "/": () => byId("search")?.select(),
  j: () => move(1),
  k: () => move(-1),
  Escape: () => document.querySelector("a.back")?.click(),
};

export function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (document.querySelector("dialog[open]")) return;
  const leavesSearch = event.target.id === "search" && ["ArrowDown", "Enter"].includes(event.key);
  const shortcut = leavesSearch ? SHORTCUTS.j : !event.target.matches("input") && SHORTCUTS[event.key];
  if (!shortcut) return;
  event.preventDefault();
  shortcut();
}

function move(by) {
  const links = [...document.querySelectorAll(".sessions .name a")];
  links[Math.max(0, links.indexOf(document.activeElement) + by)]?.focus();
}
