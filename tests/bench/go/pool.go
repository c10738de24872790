package main

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

const (
	admissionCap  = 10000
	admissionWait = 100 * time.Millisecond
)

type job [8]uint64

func makeJob(seq uint64) (j job) {
	x := seq * 0x9e3779b97f4a7c15
	for i := range j {
		j[i] = (x ^ x>>29) + uint64(i)
	}
	return j
}

type tally struct {
	count, sum uint64
	_          [112]byte
}

func (t *tally) handle(j *job) {
	t.count++
	for _, word := range j {
		t.sum += word
	}
}

func total(each []tally) (all tally) {
	for _, t := range each {
		all.count += t.count
		all.sum += t.sum
	}
	return all
}

// A pool runs one worker per tally. drain returns once every accepted job has run.
type pool struct {
	batch  int
	submit func([]job) bool
	drain  func()
}

var pools = map[string]func([]tally) pool{
	"dispatcher": dispatcherPool,
	"channel": func(done []tally) pool {
		return channelPool(done, 1, func(js []job) job { return js[0] },
			func(t *tally, j job) { t.handle(&j) })
	},
	"channel-b128": func(done []tally) pool {
		return channelPool(done, 128, func(js []job) []job { return append([]job(nil), js...) },
			func(t *tally, js []job) {
				for i := range js {
					t.handle(&js[i])
				}
			})
	},
}

// dispatcherPool is the classic design: timed admission, a short intake queue, and a
// goroutine per job that waits for an idle worker's private channel.
func dispatcherPool(done []tally) pool {
	admitted := make(chan struct{}, admissionCap)
	intake := make(chan job, 10)
	idle := make(chan chan job, len(done))
	for i := range done {
		go func() {
			for inbox := make(chan job); ; <-admitted {
				idle <- inbox
				j := <-inbox
				done[i].handle(&j)
			}
		}()
	}
	go func() {
		for j := range intake {
			go func() { <-idle <- j }()
		}
	}()
	submit := func(js []job) bool {
		select {
		case admitted <- struct{}{}:
			intake <- js[0]
			return true
		case <-time.After(admissionWait):
			return false
		}
	}
	drain := func() {
		for range admissionCap {
			admitted <- struct{}{}
		}
	}
	return pool{1, submit, drain}
}

func channelPool[T any](done []tally, batch int, pack func([]job) T, run func(*tally, T)) pool {
	queue := make(chan T, admissionCap/batch)
	var workers sync.WaitGroup
	for i := range done {
		workers.Go(func() {
			for item := range queue {
				run(&done[i], item)
			}
		})
	}
	submit := func(js []job) bool { queue <- pack(js); return true }
	return pool{batch, submit, func() { close(queue); workers.Wait() }}
}

func throughput(kind string, producers, workers int) {
	sent, done := make([]tally, producers), make([]tally, workers)
	p := pools[kind](done)
	var stop atomic.Bool
	var running sync.WaitGroup
	start := time.Now()
	time.AfterFunc(time.Second, func() { stop.Store(true) })
	for id := range sent {
		running.Go(func() {
			jobs := make([]job, p.batch)
			for seq := uint64(id) << 40; !stop.Load(); {
				for i := range jobs {
					seq++
					jobs[i] = makeJob(seq)
					sent[id].handle(&jobs[i])
				}
				for !p.submit(jobs) {
				}
			}
		})
	}
	running.Wait()
	p.drain()
	seconds := time.Since(start).Seconds()
	check(total(sent) == total(done), "count or checksum differs")
	report(fmt.Sprintf("%s/%dto%d", kind, producers, workers), "rate",
		float64(total(done).count)/seconds, "jobs/s")
}
