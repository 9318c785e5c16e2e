"use strict";
const [search, state, suite, shown] = ["search", "state", "suite", "shown"].map(id => document.getElementById(id));
const suites = Array.from(document.querySelectorAll(".suite"), section => ({
  section,
  rows: Array.from(section.querySelectorAll(".spec"), row => ({ row, text: row.textContent.toLowerCase() })),
}));
const total = suites.reduce((sum, { rows }) => sum + rows.length, 0);

function filter() {
  const words = search.value.toLowerCase().split(/\s+/);
  let matches = 0;
  for (const { section, rows } of suites) {
    const before = matches;
    const chosen = !suite.value || suite.value === section.dataset.suite;
    for (const { row, text } of rows) {
      const match = chosen && (!state.value || state.value === row.dataset.state) && words.every(word => text.includes(word));
      if (row.hidden === match) row.hidden = !match;
      if (match) matches++;
    }
    section.hidden = matches === before;
  }
  shown.textContent = `${matches} of ${total} specs`;
}

function openLinked() {
  const target = document.getElementById(location.hash.slice(1));
  if (target instanceof HTMLDetailsElement) target.open = true;
}

document.getElementById("filters").hidden = false;
document.getElementById("filters").addEventListener("input", filter);
addEventListener("hashchange", openLinked);
filter();
openLinked();
