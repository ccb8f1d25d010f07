"use strict";
const frames = [...document.querySelectorAll("svg svg")].map(node => {
  const [x, width] = ["x", "width"].map(name => parseFloat(node.getAttribute(name)));
  return { node, x, width };
});
document.addEventListener("click", event => {
  const view = frames.find(({ node }) => node === event.target.parentNode) ?? { x: 0, width: 100 };
  const place = x => Math.min(100, Math.max(0, (100 * (x - view.x)) / view.width));
  for (const { node, x, width } of frames) {
    node.setAttribute("x", `${place(x)}%`);
    node.setAttribute("width", `${place(x + width) - place(x)}%`);
  }
});
