// The timeline under the video. Every pointer action has a keyboard equivalent in editor.js.

export const MIN_STEP_SECONDS = 0.1;
const LANE_HEIGHT = 34, SNAP_PIXELS = 6, DRAG_THRESHOLD_PIXELS = 3;
const $ = (id) => document.getElementById(id);

export const roundTime = (time) => Math.round(time * 100) / 100;
export const formatTime = (time) => `${Math.floor(Math.round(time * 10) / 600)}:${((Math.round(time * 10) % 600) / 10).toFixed(1).padStart(4, "0")}`;

export function createElement(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

export class Tracks {
  isEditable = false;

  /** `handlers` has `select(id)`, `seek(time)` and `moveEdge(edge, time, editGroup)`. */
  constructor(duration, expected, handlers) {
    Object.assign(this, { duration, handlers });
    this.#layOutSteps($("expected"), expected, 22, (step) => createElement("div", "span", step.title));
    $("tracks").addEventListener("pointerdown", (event) => this.#handlePointerDown(event));
    $("zoom").addEventListener("input", () => this.#zoom());
    $("zoom").value = Math.max(0, Math.log2(duration / 90));
    this.#zoom();
  }

  draw(steps, selectedId, getTone) {
    this.steps = steps;
    this.#layOutSteps($("lanes"), steps, LANE_HEIGHT, (step) => {
      const handles = ["start", "end"].map((edge) => createElement("i", `grip ${edge}`));
      const span = createElement("div", `span ${getTone(step)}${step.id === selectedId ? " chosen" : ""}`, step.title, ...handles);
      span.dataset.id = step.id;
      return span;
    });
  }

  setPlayhead(time) {
    const playhead = $("playhead"), viewport = $("reel");
    playhead.style.left = this.#toPercent(time);
    $("clock").textContent = `${formatTime(time)} / ${formatTime(this.duration)}`;
    const x = playhead.offsetLeft - viewport.scrollLeft;
    if (!this.dragging && (x < 0 || x > viewport.clientWidth)) viewport.scrollLeft += x - viewport.clientWidth / 4;
  }

  #toPercent(time) {
    return `${(100 * Math.min(time, this.duration)) / this.duration}%`;
  }

  /** Lays out `steps` in `track`, with overlapping steps in separate lanes. */
  #layOutSteps(track, steps, height, createSpan) {
    const laneEnds = [];
    track.replaceChildren(...steps.map((step) => {
      const freeLane = laneEnds.findIndex((end) => end <= step.start + 0.001), lane = freeLane < 0 ? laneEnds.length : freeLane;
      const span = createSpan(step);
      laneEnds[lane] = step.end;
      span.title = step.title;
      Object.assign(span.style, { left: this.#toPercent(step.start), right: `calc(100% - ${this.#toPercent(step.end)})`, top: `${lane * height}px` });
      return span;
    }));
    track.style.height = `${laneEnds.length * height}px`;
  }

  #zoom() {
    const scale = 2 ** $("zoom").value;
    const tickInterval = [0.5, 1, 2, 5, 10, 30, 60, 300, 1800].find((seconds) => this.duration / seconds / scale <= 9) ?? 3600;
    $("tracks").style.width = `${100 * scale}%`;
    $("ticks").replaceChildren(...Array.from({ length: Math.ceil(this.duration / tickInterval) }, (_, index) => {
      const tick = createElement("span", "", formatTime(index * tickInterval).replace(".0", ""));
      tick.style.left = this.#toPercent(index * tickInterval);
      return tick;
    }));
  }

  #handlePointerDown(event) {
    const tracks = $("tracks"), id = event.target.closest("[data-id]")?.dataset.id;
    const edge = this.isEditable && event.pointerType === "mouse" && event.target.matches(".grip") && event.target.classList[1];
    const edges = this.steps.filter((step) => step.id !== id).flatMap((step) => [step.start, step.end]);
    const getPointerTime = ({ clientX }) => {
      const box = tracks.getBoundingClientRect(), time = ((clientX - box.left) / box.width) * this.duration;
      const snappedTime = edge && edges.find((edgeTime) => (Math.abs(edgeTime - time) / this.duration) * box.width < SNAP_PIXELS);
      return snappedTime || roundTime(Math.max(0, Math.min(this.duration, time)));
    };
    const selectAndSeek = () => {
      if (id) this.handlers.select(id);
      if (!edge) this.handlers.seek(getPointerTime(event));
    };
    if (event.pointerType !== "mouse") {
      // A swipe scrolls, and ends in pointercancel. Only a tap ends in pointerup.
      tracks.onpointerup = selectAndSeek;
      return;
    }
    tracks.onpointerup = null;
    if (event.button) return;
    selectAndSeek();
    tracks.setPointerCapture(event.pointerId);
    tracks.onpointermove = (moveEvent) => {
      this.dragging ||= Math.abs(moveEvent.clientX - event.clientX) >= DRAG_THRESHOLD_PIXELS;
      if (this.dragging && edge) this.handlers.moveEdge(edge, getPointerTime(moveEvent), `drag ${event.timeStamp}`);
      else if (this.dragging) this.handlers.seek(getPointerTime(moveEvent));
    };
    tracks.onlostpointercapture = () => (this.dragging = tracks.onpointermove = null);
  }
}
