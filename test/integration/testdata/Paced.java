import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;

/**
 * Paced is a load of known need: it works for WORK ms of CPU time, and sleeps for the rest of 50 ms.
 * With LISTS, each round of work also replaces that many lists of a live set of about 50 MB.
 */
public class Paced {
    public static void main(String[] args) throws InterruptedException {
        int work = Integer.parseInt(args[0]), lists = Integer.parseInt(args[1]);
        ThreadMXBean clock = ManagementFactory.getThreadMXBean();
        java.util.Random random = new java.util.Random(1);
        for (int i = 0; lists > 0 && i < Load.live.length; i++) Load.live[i] = Load.list();
        for (int round = 0; ; round++) {
            if (round == 20) System.out.println("loaded");
            long end = clock.getCurrentThreadCpuTime() + work * 1_000_000L;
            for (int i = 0; i < lists; i++) Load.live[random.nextInt(Load.live.length)] = Load.list();
            while (clock.getCurrentThreadCpuTime() < end) {}
            Thread.sleep(50 - work);
        }
    }
}
