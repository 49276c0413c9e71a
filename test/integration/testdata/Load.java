/** Load keeps two threads busy: with arithmetic ("busy"), or with garbage on a tight heap ("thrash"). */
public class Load {
    record Link(Link next, long a, long b, long c) {}

    static final Link[] live = new Link[40_000]; // about 50 MB
    static volatile long sink;

    static Link list() {
        Link head = null;
        for (int i = 0; i < 32; i++) head = new Link(head, i, i, i);
        return head;
    }

    static void work(boolean thrash) {
        for (long x = System.nanoTime() | 1; ; sink = x) {
            x ^= x << 13;
            x ^= x >>> 7;
            x ^= x << 17;
            try {
                if (thrash) live[Math.floorMod(x, live.length)] = list();
            } catch (OutOfMemoryError e) {
                // A starved collector may give up for a moment. The load goes on.
            }
        }
    }

    public static void main(String[] args) {
        boolean thrash = args[0].equals("thrash");
        for (int i = 0; i < live.length; i++) live[i] = list();
        System.out.println("loaded");
        new Thread(() -> work(thrash)).start();
        work(thrash);
    }
}
