// Swaps in the newest page, which keeps the place that the reader has scrolled to.
async function refresh() {
  if (!document.hidden) {
    let silent = false;
    try {
      const text = await (await fetch(location.href)).text();
      const page = new DOMParser().parseFromString(text, "text/html");
      document.querySelector("main").replaceChildren(...page.querySelector("main").childNodes);
    } catch {
      silent = true;
    }
    document.getElementById("silent").hidden = !silent;
  }
  setTimeout(refresh, 5000);
}
setTimeout(refresh, 5000);
