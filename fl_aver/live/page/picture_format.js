// Names the format of a file's picture. A browser that cannot decode it plays the sound, and tells the page nothing.

const NAMES = [
  [/hvc1|hev1|dvh[1e]|HEVC/, "HEVC"], [/avc[13]|AVC/, "H.264"], [/av01|AV1/, "AV1"], [/ap(c[hnso]|4[hx])|PRORES/, "ProRes"],
  [/mp4v|MPEG4/, "MPEG-4"], [/theora|THEORA/, "Theora"],
];
const HEAD_BYTES = 1 << 16;
const MOST_BYTES = 1 << 25;
const MOST_BOXES = 64;
// The sample description of an MP4's picture track, a Matroska codec's name, or an Ogg stream's first packet.
const PICTURE_TRACK = /hdlr.{8}vide.*?stsd.{12}(.{4})|V_((?:MPEG|AV1|VP\d|PRORES|THEORA|MS\/|FFV1|MJPEG)[\w/]*)|(theora)/s;

const text = async (blob) => new TextDecoder("latin1").decode(await blob.arrayBuffer());

// An MP4 or MOV lists its tracks in the box "moov", which may stand anywhere. Other files begin with them.
async function trackList(file) {
  for (let [start, boxes] = [0, 0]; start + 16 <= file.size && boxes < MOST_BOXES; boxes++) {
    const head = new DataView(await file.slice(start, start + 16).arrayBuffer());
    const size = head.getUint32(0) === 1 ? Number(head.getBigUint64(8)) : head.getUint32(0);
    if ((await text(file.slice(start + 4, start + 8))) === "moov") return file.slice(start, start + Math.min(size, MOST_BYTES));
    start += size || file.size;
  }
  return file.slice(0, HEAD_BYTES);
}

// Gives null for a file without a picture.
export async function pictureFormat(file) {
  const code = PICTURE_TRACK.exec(await text(await trackList(file)))?.slice(1).find(Boolean);
  return code ? (NAMES.find(([pattern]) => pattern.test(code))?.[1] ?? code) : null;
}
