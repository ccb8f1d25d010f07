"use strict";
// Draws the data of timeline.rs. Times are nanoseconds from the start of the report.
// Text from the trace reaches the page only through textContent and fillText.
(() => {
  const $ = (id) => document.getElementById(id);
  const data = JSON.parse($("data").textContent);
  const canvas = document.querySelector("#stage canvas");
  const pen = canvas.getContext("2d");
  const GUTTER = 120, AXIS = 24, TALL = 28, SHORTEST = 100;
  // In the order in which they are stacked, where one pixel has several.
  const ROLES = ["self", "neighbour", "interrupt", "other", "plain", "unknown"];

  const holders = data.holders.map(([kind, name, tid, culprit, victim]) => ({
    kind, tid, culprit, victim,
    name: data.names[name] ?? { unknown: "not shown by the trace", idle: "idle", other: "another thread" }[kind],
  }));
  const lanes = data.lanes.map(({ cpu, slices: numbers, stops }) => {
    const slices = [];
    for (let at = 0, from = 0; at < numbers.length; ) {
      const length = numbers[at++], holder = holders[numbers[at++]];
      const [runs, held, idle] = length < 0 ? numbers.slice(at, (at += 3)) : [1, 100, 0];
      slices.push({ from, to: (from += Math.abs(length)), holder, runs, held, idle });
    }
    return { cpu, slices, stops, losses: data.losses.filter((loss) => (loss[3] ?? cpu) === cpu) };
  });

  let stall, from = 0, to = data.length, rows = [], width = 0, colours, hatch;
  const x = (time) => GUTTER + ((time - from) / (to - from)) * (width - GUTTER);
  const timeAt = (left) => from + ((left - GUTTER) / (width - GUTTER)) * (to - from);

  function duration(ns) {
    const [size, unit] = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"]].find(([size]) => ns >= size) ?? [1, "ns"];
    return `${Number((ns / size).toPrecision(3))} ${unit}`;
  }

  function seconds(time, decimals = 6) {
    const ns = Math.round(time) + data.origin[1];
    const fraction = String(ns % 1e9).padStart(9, "0").slice(0, decimals);
    return data.origin[0] + Math.floor(ns / 1e9) + (fraction && `.${fraction}`);
  }

  function role(holder) {
    if (holder.kind) return holder.kind;
    if (!stall) return "plain";
    if (holder.victim === stall.victim) return "self";
    return stall.culprits.includes(holder.culprit) ? "neighbour" : "other";
  }

  // The slices that are in view.
  function visible({ slices }) {
    const after = (time) => {
      let low = 0, high = slices.length;
      while (low < high) {
        const middle = (low + high) >> 1;
        if (slices[middle].to <= time) low = middle + 1;
        else high = middle;
      }
      return low;
    };
    return slices.slice(after(from), after(to) + 1);
  }

  // The same with each run whole, where interrupts too short to see have cut it into pieces.
  function throughInterrupts(slices) {
    const runs = [];
    for (const slice of slices) {
      const last = runs.at(-1), isSplit = last?.holder === slice.holder && last.runs + slice.runs === 2;
      if (isSplit && last.to < slice.from) last.to = slice.to;
      else if (slice.holder.kind !== "interrupt" || x(slice.to) - x(slice.from) > 8) runs.push({ ...slice });
    }
    return runs;
  }

  function fill(style, start, end, top, height) {
    if (end < from || start > to) return;
    const left = Math.max(x(start), GUTTER);
    pen.fillStyle = style;
    pen.fillRect(left, top, Math.max(Math.min(x(end), width) - left, 1), height);
  }

  function caption(text, start, end, row, colour) {
    const left = Math.max(x(start), GUTTER) + 4, room = Math.min(x(end), width) - left - 3;
    if (room < 20 || row.height < 14 || pen.measureText(text).width > room) return false;
    pen.fillStyle = colour;
    pen.fillText(text, left, row.top + row.height / 2);
    return true;
  }

  // Each column of pixels is filled by role, in the shares that the roles had of its time.
  function drawLane(row) {
    const { lane, top, height } = row, step = height < 8 ? 3 : 1;
    const columns = Math.ceil((width - GUTTER) / step), slices = visible(lane);
    const shares = Object.fromEntries(ROLES.map((name) => [name, new Float32Array(columns)]));
    const column = (time) => Math.min(Math.max((x(time) - GUTTER) / step, 0), columns);
    for (const { from, to, holder, held, idle } of slices) {
      const own = shares[role(holder)], left = column(from), right = column(to);
      for (let at = Math.floor(left); own && at < right; at++) {
        const part = (Math.min(right, at + 1) - Math.max(left, at)) / 100;
        own[at] += part * held;
        shares[stall ? "other" : "plain"][at] += part * Math.max(100 - held - idle, 0);
      }
    }
    fill(colours.panel, from, to, top, height);
    const filled = new Float32Array(columns);
    for (const name of ROLES) {
      pen.fillStyle = colours[name];
      pen.globalAlpha = name === "unknown" ? 0.25 : 1;
      shares[name].forEach((share, at) => {
        if (share < 0.01) return;
        filled[at] += share * height;
        pen.fillRect(GUTTER + at * step, top + height - filled[at], step, share * height);
      });
    }
    pen.globalAlpha = 1;
    for (const slice of height < 14 ? [] : throughInterrupts(slices)) {
      if (slice.runs > 1 || slice.holder.kind === "idle" || x(slice.to) - x(slice.from) < 5) continue;
      if (slice.from > from) fill(colours.page, slice.from, slice.from, top, height);
      const isHatched = ([start, end]) => start < slice.to && end > slice.from;
      if (slice.holder.kind === "unknown" && lane.losses.some(isHatched)) continue;
      caption(slice.holder.name, slice.from, slice.to, row, colours[`on-${role(slice.holder)}`]);
    }
    for (const [start, end] of lane.stops) fill(colours.throttled, start, end, top + height, row.gap * 0.7);
    for (const [start, end] of lane.losses) {
      fill(hatch, start, end, top, height);
      fill(colours.loss, start, end, top, Math.min(2, height));
    }
    for (const [start, end, cpu] of stall?.queuings ?? []) {
      if (cpu !== lane.cpu || end < from || start > to) continue;
      const left = Math.max(x(start), GUTTER);
      pen.strokeStyle = colours.ink;
      pen.lineWidth = 1.5;
      pen.strokeRect(left, top - 0.5, Math.min(x(end), width) - left, height + 1);
    }
  }

  // The stalled thread's runs on any CPU, and its wait.
  function drawThread(row) {
    for (const lane of lanes) {
      for (const slice of throughInterrupts(visible(lane))) {
        if (slice.holder.tid !== stall.tid || slice.runs > 1) continue;
        fill(colours.self, slice.from, slice.to, row.top, row.height);
        caption(`on CPU ${lane.cpu}`, slice.from, slice.to, row, colours["on-self"]);
      }
    }
    fill(colours.ink, stall.from, stall.to, row.top, row.height);
    const words = [stall.words, stall.words.split(" = ")[0]];
    words.some((text) => caption(text, stall.from, stall.to, row, colours.page));
  }

  function drawPauses(row) {
    for (const [start, end, name] of data.pauses) {
      fill(colours.plain, start, end, row.top, row.height);
      caption(data.names[name], start, end, row, colours.page);
    }
  }

  function drawAxis() {
    const least = ((to - from) * (70 + 7 * seconds(to).length)) / (width - GUTTER);
    const power = 10 ** Math.max(Math.floor(Math.log10(least)), 0);
    const step = power * [1, 2, 5, 10].find((digit) => digit * power >= least);
    const offset = ((data.origin[0] % Math.max(step / 1e9, 1)) * 1e9 + data.origin[1]) % step;
    for (let time = Math.ceil((from + offset) / step) * step - offset; time <= to; time += step) {
      fill(colours.line, time, time, 4, AXIS - 6);
      const label = `${seconds(time, Math.max(9 - Math.floor(Math.log10(step)), 0))} s`;
      caption(label, time, to, { top: 0, height: AXIS }, colours.soft);
    }
  }

  function draw() {
    const style = getComputedStyle(canvas), scale = devicePixelRatio;
    const names = [...ROLES, ...ROLES.map((name) => `on-${name}`), "throttled", "loss", "page", "panel", "ink", "soft", "line"];
    colours = Object.fromEntries(names.map((name) => [name, style.getPropertyValue(`--${name}`)]));
    const height = rows.at(-1).top + rows.at(-1).height + 8;
    width = Math.max(canvas.clientWidth, 2 * GUTTER);
    canvas.style.height = `${height}px`;
    Object.assign(canvas, { width: width * scale, height: height * scale });
    pen.scale(scale, scale);
    Object.assign(pen, { font: `12px ${style.fontFamily}`, textBaseline: "middle" });

    const tile = new OffscreenCanvas(6, 6).getContext("2d");
    tile.strokeStyle = colours.loss;
    tile.stroke(new Path2D("M0 6L6 0"));
    hatch = pen.createPattern(tile.canvas, "repeat");

    drawAxis();
    let labelled = -Infinity;
    for (const row of rows) {
      if (row.top - labelled >= 13) {
        pen.fillStyle = colours.soft;
        pen.fillText(row.label, 0, row.top + row.height / 2, GUTTER - 8);
        labelled = row.top;
      }
      row.draw(row);
    }
    const isCoarse = lanes.some((lane) => visible(lane).some((slice) => slice.runs > 1 && x(slice.to) - x(slice.from) > 4));
    const isAtStall = stall && !isCoarse && stall.to > from && stall.from < to;
    $("view").textContent = `${seconds(from)} to ${seconds(to)} (${duration(to - from)})`;
    $("coarse").textContent = isCoarse ? "Short runs here are summed up, to keep the page small. This command gives more detail:" : "";
    $("command").textContent = isCoarse
      ? `${data.command} --from ${seconds(from)} --to ${seconds(to + 999)} -o detail.html`
      : isAtStall ? stall.command : "";
  }

  function arrange() {
    const height = lanes.length <= 12 ? TALL : lanes.length <= 48 ? 14 : Math.max(Math.floor(768 / lanes.length), 1);
    const ofLane = (lane, height) => ({ label: `CPU ${lane.cpu}`, lane, height, gap: height >= 14 ? 7 : Number(height > 3), draw: drawLane });
    const [longest] = [...(stall?.queuings ?? [])].sort((a, b) => b[1] - b[0] - (a[1] - a[0]));
    const own = lanes.find((lane) => lane.cpu === longest?.[2]);
    rows = [
      stall && { label: stall.thread, height: 22, gap: 7, draw: drawThread },
      // Among many, the CPU that the thread waited for longest is repeated at the top.
      own && height < TALL && { ...ofLane(own, TALL), gap: 16 },
      data.pauses.length && { label: "GC pauses", height: 18, gap: 7, marks: data.pauses, draw: drawPauses },
      ...lanes.map((lane) => ofLane(lane, height)),
    ].filter(Boolean);
    rows.reduce((top, row) => (row.top = top) + row.height + row.gap, AXIS + 2);

    const has = (kind) => holders.some((holder) => holder.kind === kind);
    const entries = [
      ["self", stall && data.victims[stall.victim]],
      ["neighbour", stall?.culprits.map((name) => data.names[name]).join(", ")],
      stall ? ["other", "other threads"] : ["plain", "threads"],
      ["interrupt", has("interrupt") && "interrupts"],
      ["blank", "idle"],
      ["queued", stall && "where it was queued"],
      ["throttled", lanes.some((lane) => lane.stops.length) && "quota used up"],
      ["faint", has("unknown") && "not shown"],
      ["lost", data.losses.length && "events lost"],
    ];
    $("key").replaceChildren(...entries.filter(([, words]) => words).map(([className, words]) => {
      const item = document.createElement("li");
      item.append(Object.assign(document.createElement("i"), { className }), words);
      return item;
    }));
  }

  function show(start, length) {
    length = Math.min(Math.max(length, SHORTEST), data.length);
    from = Math.min(Math.max(start, 0), data.length - length);
    to = from + length;
    $("tip").hidden = true;
    draw();
  }

  function zoom(factor, around = (from + to) / 2) {
    factor = Math.max(factor, SHORTEST / (to - from));
    show(around - (around - from) * factor, (to - from) * factor);
  }

  function choose(number) {
    stall = data.stalls[number - 1];
    $("stall").value = number;
    $("stall").hidden = !stall;
    for (const row of document.querySelectorAll("[data-stall]")) {
      row.classList.toggle("chosen", Number(row.dataset.stall) === number);
    }
    arrange();
    if (stall) show(stall.from - (stall.to - stall.from) / 2, 2 * (stall.to - stall.from));
    else show(0, data.length);
  }

  function describe(row, time) {
    const slack = 2 * (timeAt(1) - timeAt(0));
    const marked = (marks = []) => marks.filter(([start, end]) => start - slack <= time && time <= end + slack).slice(0, 3).map((mark) => data.names[mark[2]]);
    if (row.draw === drawThread) return stall.from <= time && time <= stall.to ? [`${stall.thread} ${stall.words}`] : [];
    const slice = row.lane && visible(row.lane).find((slice) => slice.to > time);
    if (!slice) return marked(row.marks);
    const { holder, runs, held, idle } = slice;
    const who = holder.kind ? holder.name : `${holder.name} (${holder.tid}) of ${data.names[holder.culprit]}`;
    return [
      runs > 1 ? `${runs} short runs: ${held}% ${who}, ${idle}% idle` : who,
      `${row.label}, ${duration(slice.to - slice.from)} from ${seconds(slice.from)}`,
      ...marked(row.lane.stops),
      ...marked(row.lane.losses),
    ];
  }

  let grip;
  canvas.onpointerdown = (event) => {
    grip = timeAt(event.offsetX);
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointerup = canvas.onpointercancel = () => (grip = undefined);
  canvas.onpointerleave = () => ($("tip").hidden = true);
  canvas.onpointermove = ({ offsetX, offsetY }) => {
    if (grip !== undefined) return show(from + grip - timeAt(offsetX), to - from);
    const row = rows.find((row) => offsetY >= row.top && offsetY < row.top + row.height + row.gap);
    const lines = row && offsetX >= GUTTER ? describe(row, timeAt(offsetX)) : [];
    Object.assign($("tip"), { hidden: !lines.length, textContent: lines.join("\n") });
    const left = Math.max(Math.min(offsetX + 12, width - $("tip").offsetWidth), 0);
    Object.assign($("tip").style, { left: `${left}px`, top: `${offsetY + 16}px` });
  };
  canvas.ondblclick = (event) => zoom(event.shiftKey ? 2 : 0.5, timeAt(event.offsetX));
  // A plain wheel is left to scroll the page. A pinch on a touchpad comes as Ctrl+wheel.
  canvas.addEventListener("wheel", (event) => {
    if (event.ctrlKey || event.metaKey) zoom(2 ** (Math.max(Math.min(event.deltaY, 50), -50) / 80), timeAt(event.offsetX));
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) show(timeAt(GUTTER + event.deltaX), to - from);
    else return;
    event.preventDefault();
  }, { passive: false });
  canvas.onkeydown = ({ key, ctrlKey, metaKey }) => {
    const pan = { ArrowLeft: -0.2, ArrowRight: 0.2 }[key], factor = { "+": 0.5, "=": 0.5, "-": 2 }[key];
    if (pan) show(from + pan * (to - from), to - from);
    else if (factor && !ctrlKey && !metaKey) zoom(factor);
  };
  $("zoom-in").onclick = () => zoom(0.5);
  $("zoom-out").onclick = () => zoom(2);
  $("whole").onclick = () => show(0, data.length);
  $("stall").onchange = () => choose(Number($("stall").value));

  // A link to #stall-3 opens the page there.
  function follow(link) {
    const number = Number(/^#stall-(\d+)$/.exec(link)?.[1]);
    if (!data.stalls[number - 1]) return;
    choose(number);
    $("timeline").scrollIntoView();
  }
  for (const element of document.querySelectorAll("[data-stall], .badge")) {
    element.onclick = () => getSelection().isCollapsed && follow(element.hash ?? `#stall-${element.dataset.stall}`);
  }
  addEventListener("hashchange", () => follow(location.hash));
  addEventListener("resize", draw);
  matchMedia("(prefers-color-scheme: dark)").onchange = draw;
  choose(1);
  follow(location.hash);
})();
