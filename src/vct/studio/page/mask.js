// A mask on a canvas: coloured where it is chosen, and clear elsewhere.

const [RED, GREEN, BLUE] = [255, 45, 140];

/** @type {(canvas: HTMLCanvasElement | OffscreenCanvas) => CanvasRenderingContext2D} */
const contextOf = (canvas) =>
  /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d", { willReadFrequently: true }));

export class Mask {
  /** @type {(canvas: HTMLCanvasElement, width: number, height: number) => Mask} */
  static blank = (canvas, width, height) => new Mask(Object.assign(canvas, { width, height }));

  /** @param {HTMLCanvasElement} canvas */
  constructor(canvas) {
    this.canvas = canvas;
    this.context = contextOf(canvas);
    this.context.lineCap = "round";
    this.context.strokeStyle = `rgb(${RED} ${GREEN} ${BLUE})`;
  }

  read() {
    return this.context.getImageData(0, 0, this.canvas.width, this.canvas.height);
  }

  /** @param {(chosen: number, at: number) => number} change from 0 to 255 */
  map(change) {
    const pixels = this.read();
    const { data } = pixels;
    for (let at = 0; at < data.length; at += 4) {
      data[at] = RED;
      data[at + 1] = GREEN;
      data[at + 2] = BLUE;
      data[at + 3] = change(data[at + 3], at);
    }
    this.context.putImageData(pixels, 0, 0);
  }

  /** @param {Blob} file a picture whose white area is added */
  async add(file) {
    const { width, height } = this.canvas;
    const scratch = contextOf(new OffscreenCanvas(width, height));
    scratch.drawImage(await createImageBitmap(file), 0, 0, width, height);
    const { data } = scratch.getImageData(0, 0, width, height);
    this.map((chosen, at) => Math.max(chosen, (data[at + 1] * data[at + 3]) / 255));
  }

  /** Places and the breadth are shares of the sides.
   * @type {(from: number[], to: number[], breadth: number, erases: boolean) => void} */
  stroke(from, to, breadth, erases) {
    const { canvas, context } = this;
    context.globalCompositeOperation = erases ? "destination-out" : "source-over";
    context.lineWidth = breadth * canvas.width;
    context.beginPath();
    context.moveTo(from[0] * canvas.width, from[1] * canvas.height);
    context.lineTo(to[0] * canvas.width + 0.01, to[1] * canvas.height);
    context.stroke();
  }

  /** White on black, as the command line takes it; null if nothing is chosen. */
  async file() {
    const pixels = this.read();
    const { data } = pixels;
    let most = 0;
    for (let at = 0; at < data.length; at += 4) {
      most = Math.max(most, data[at + 3]);
      data[at] = data[at + 1] = data[at + 2] = data[at + 3];
      data[at + 3] = 255;
    }
    const scratch = new OffscreenCanvas(pixels.width, pixels.height);
    contextOf(scratch).putImageData(pixels, 0, 0);
    return most > 127 ? scratch.convertToBlob() : null;
  }
}
