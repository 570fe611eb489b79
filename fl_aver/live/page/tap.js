// Runs on the audio thread, and posts one block of 16-bit samples in each tick.
// It is also the page's clock: unlike a timer, it is not slowed while the tab is in the background.

registerProcessor("tap", class extends AudioWorkletProcessor {
  constructor({ processorOptions }) {
    super();
    this.begin({ tick: processorOptions.tick, jumps: 0 });
    this.port.onmessage = ({ data }) => this.begin(data);
  }

  begin({ tick, jumps }) {
    this.block = new Int16Array(Math.round(tick * sampleRate));
    this.filled = 0;
    this.jumps = jumps;
  }

  process([[heard]], [[output]]) {
    for (let index = 0; index < output.length; index++) {
      this.block[this.filled++] = Math.max(-32768, Math.min(32767, Math.round((heard?.[index] ?? 0) * 32768)));
      if (this.filled === this.block.length) {
        this.port.postMessage({ samples: this.block, end: currentTime + index / sampleRate, jumps: this.jumps });
        this.filled = 0;
      }
    }
    return true;
  }
});
